"""Tokenization for the metrics."""
