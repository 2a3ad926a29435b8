# Temporal attention against averaged frames, on the synthetic clips of `benchmarks/prepare_data.py events`.
version: 1
recipe: cta-tiny
settings: {cluster: {workers: 1, threads: 1}}
variants:
  averaged: {train: {model.frames: mean, model.cross_attention: false}}
  temporal: {train: {model.cross_attention: false}}
