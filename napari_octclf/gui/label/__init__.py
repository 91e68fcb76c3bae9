"""The Label step: classes, drawing tools and the table of regions."""
