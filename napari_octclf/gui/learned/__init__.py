"""The window's parts for: learned."""
