"""A run's identity and its files: CI variables, the checkout, logs and timings."""
