"""The window's parts for: raw."""
