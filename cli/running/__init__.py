"""The commands ``run``, ``merge`` and ``cache``."""
