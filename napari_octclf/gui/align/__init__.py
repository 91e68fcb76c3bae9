"""The window's parts for: align."""
