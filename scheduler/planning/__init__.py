"""Dividing a suite among shards: plans, and the search for an even one."""
