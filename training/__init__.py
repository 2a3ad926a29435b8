"""The training loop and what it calls. Nothing here imports Ray."""
