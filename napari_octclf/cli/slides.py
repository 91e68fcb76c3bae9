"""Commands that align slides and exchange regions."""

COMMANDS = ()
