"""The study as a whole: welcome screen, worklist, history, backups and cache."""
