"""Translators, for captions in another language."""
