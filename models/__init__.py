"""Plain PyTorch: captioning methods, decoding and visual encoders."""
