"""The Train step: choose a method, validate it, read the results, and train a model."""
