"""The Review step, and what keeps the scan on the panes."""
