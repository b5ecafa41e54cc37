"""Fuzzing the readers: hypothesis spoils `seeds` by `strategies`, and `targets` use the result."""
