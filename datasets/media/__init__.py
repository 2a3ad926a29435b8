"""Finding and decoding videos, images and imported features."""
