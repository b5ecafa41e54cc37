"""For ``shardctl try``: a suite under plain pytest, held against the same on several workers."""
