"""The commands ``ops`` and ``profile``."""
