"""From an OCT signal to surfaces, masks and maps."""
