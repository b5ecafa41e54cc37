"""Writing to the terminal: messages, tables and Markdown."""
