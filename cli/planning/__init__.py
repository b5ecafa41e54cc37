"""The commands ``plan`` and ``explain``."""
