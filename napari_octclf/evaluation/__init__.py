"""Splits by patient and the statistics of held-out predictions."""
