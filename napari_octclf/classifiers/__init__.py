"""Classifiers whose fitted state is plain arrays."""
