"""Neural networks on en-face sequences. The classifiers import torch only when they run."""
