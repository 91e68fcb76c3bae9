"""The window's parts for: optics."""
