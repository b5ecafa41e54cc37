"""For ``--failures-first``: what has changed, what that puts at risk, and what a run learns."""
