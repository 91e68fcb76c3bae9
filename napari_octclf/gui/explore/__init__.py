"""The window's parts for: explore."""
