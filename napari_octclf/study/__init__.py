"""The study folder: records, edits, undo and the cache."""
