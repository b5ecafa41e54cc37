"""Starting, watching and ending pytest processes."""
