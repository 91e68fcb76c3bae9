"""The window's parts for: predict."""
