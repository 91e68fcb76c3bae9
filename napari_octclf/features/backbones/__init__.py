"""Pretrained networks in plain PyTorch. Importing a module here imports torch."""
