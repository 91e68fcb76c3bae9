"""Feature extractors, one family to a module."""
