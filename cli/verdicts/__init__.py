"""Showing a verdict, in the same way from every command that has one."""
