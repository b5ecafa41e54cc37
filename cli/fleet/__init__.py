"""The commands ``worker``, ``status`` and ``cancel``, and what all uses of Redis share."""
