"""Commands that extract features, validate, train and predict."""

COMMANDS = ()
