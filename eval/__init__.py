"""Caption metrics and rewards. Nothing here imports PyTorch."""
