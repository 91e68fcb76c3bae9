"""Readers of scan files, one format to a module. Each has ``read(path, wanted)``."""
