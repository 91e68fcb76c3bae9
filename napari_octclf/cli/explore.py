"""Commands that examine features."""

COMMANDS = ()
