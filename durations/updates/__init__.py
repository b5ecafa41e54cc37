"""The ways in which a store changes: a run, an import, a join, a prune or a rename."""
