"""The Transformer. Only `forward` and `local_training` import torch, and only sites need them."""
