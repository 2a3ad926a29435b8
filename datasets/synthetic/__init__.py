"""Synthetic clips with captions, for the demo and the tests."""
