"""The policy and processor for models that read frame features and decode step by step."""
