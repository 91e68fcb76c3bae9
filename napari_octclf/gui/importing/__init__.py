"""Getting scans into a study, describing them, finding them again and exporting them."""
