"""Sampling, beam search and ensembles, over any decoder."""
