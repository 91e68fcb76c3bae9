"""The ``octclf`` command."""
