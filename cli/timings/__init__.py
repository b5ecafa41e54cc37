"""The commands ``import``, ``export``, ``store``, ``slow`` and ``dashboard``."""
