"""Views, windows, presets, fitted models and their files."""
