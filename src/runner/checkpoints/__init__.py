"""Finds and loads checkpoints: transformers, sentence-transformers, timm, torchvision, adapters."""
