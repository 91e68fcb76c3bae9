"""The H&E pane, the Align step, and regions exchanged with other programs."""
