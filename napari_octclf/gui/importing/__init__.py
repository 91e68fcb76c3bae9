"""The window's parts for: importing."""
