"""The decisions of a run, as pure code that takes events and gives orders."""
