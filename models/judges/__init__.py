"""Pretrained models that score captions. A model's own code is never run."""
