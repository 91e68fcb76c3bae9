"""The window's parts for: train."""
