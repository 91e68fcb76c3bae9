"""Commands that read, import and list scans."""

COMMANDS = ()
