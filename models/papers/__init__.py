"""The four papers' models."""
