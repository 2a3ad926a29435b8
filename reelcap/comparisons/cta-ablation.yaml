# CTA's ablation table. Without temporal attention the frames are averaged, weighted by cross attention if it is on.
version: 1
recipe: cta-small
settings: {cluster: {workers: 1, threads: 1}}
variants:
  text-only: {train: {model.frames: none}}
  averaged: {train: {model.frames: mean, model.cross_attention: false}}
  temporal: {train: {model.cross_attention: false}}
  cross+lstm: {train: {model.frames: mean}}
  cross+gru: {train: {model.frames: mean, model.decoder: gru}}
  cta: {against: temporal}
