"""The pretrained models that score a run's captions, in its rewards and its validation."""
