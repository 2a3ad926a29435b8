"""Scoring captions against annotation files and media. PyTorch is imported only for a judge that is asked for."""
