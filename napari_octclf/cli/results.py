"""Commands that compare, test and report."""

COMMANDS = ()
