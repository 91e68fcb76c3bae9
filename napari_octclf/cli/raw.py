"""Commands that reconstruct spectra and stitch tiles."""

COMMANDS = ()
