"""What the window, the command line and Python programs call."""
