"""A year of history at a bounded size. It is kept apart from the store, and no plan reads it."""
