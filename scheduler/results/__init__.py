"""What a run leaves behind: its events and logs, and the verdict on them."""
