"""The command that writes a scan's maps."""

COMMANDS = ()
