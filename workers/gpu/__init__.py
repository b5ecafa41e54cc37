"""Finding GPUs, and watching what a test does on them."""
