"""From a store's samples to an estimate for every test of a suite."""
