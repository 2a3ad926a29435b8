"""Pretrained models from transformers."""
