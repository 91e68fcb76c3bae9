"""The words that every other layer uses: scans, pictures, progress and errors."""
