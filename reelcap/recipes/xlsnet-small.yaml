# XLSNet for two CPU cores and about a thousand clips of features. docs/methods.md says where it departs from the paper.
version: 1
data: {tokenizer: word}
model:
  name: xlsnet
  width: 256
  heads: 4
  encoder_layers: 1
  embedding_width: 256
  detector_width: 256
  detector_folds: 4
  tag_lift: true
  dropout: 0.25
  feature_dropout: 0.6
  variational_scale: 0.5
detector: {steps: 250, batch_clips: 48, lr: 5.0e-3, warmup: 10, decay: cosine, weight_decay: 0.1}
xe:
  steps: 550
  batch_clips: 32
  captions: 3
  consensus: 1
  lr: 2.0e-3
  warmup: 40
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 100000
scst:
  steps: 400
  batch_clips: 32
  samples: 5
  lr: 1.0e-4
  decay: cosine
  beta2: 0.98
  normalise: true
  validate_every: 100000
decode: {beam: 3, length_penalty: 1, samples: 32}
cluster: {workers: 2}
