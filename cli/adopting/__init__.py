"""The commands for a project that is new to shardctl: ``try`` and ``init``."""
