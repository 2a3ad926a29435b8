"""The caption and translation metrics."""
