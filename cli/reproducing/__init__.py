"""The commands ``rerun`` and ``bisect``."""
