"""What a store holds, where it lies, and its file's format."""
