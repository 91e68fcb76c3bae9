"""Outlines exchanged with QuPath, ImageScope and ImageJ."""
