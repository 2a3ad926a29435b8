"""Planning, resuming and running a training run."""
