"""The command that makes the simulated study."""

COMMANDS = ()
