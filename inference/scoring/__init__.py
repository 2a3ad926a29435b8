"""Scoring a file of predictions against annotation files. Nothing here imports PyTorch."""
