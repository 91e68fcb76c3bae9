"""Seeded simulated tissue, scans and slides with known truth."""
