"""The window's parts for textons, networks and pretrained weights."""
