"""Repeating a logged run's tests on this machine, for ``rerun`` and ``bisect``."""
