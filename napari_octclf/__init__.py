"""Review, label and classify OCT scans of tissue beside their H&E slides."""

__version__ = "0.1.0"
