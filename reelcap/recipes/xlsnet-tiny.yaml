# XLSNet and the tiny encoder, trained together from frames: a check of an installation.
version: 1
encoder: {lr_scale: 0.15}
model:
  name: xlsnet
  width: 64
  heads: 2
  encoder_layers: 1
  embedding_width: 64
  factor_width: 32
  semantics: tags
  tags: 16
  detector_width: 32
  dropout: 0
detector: {steps: 50, batch_clips: 32}
xe: {steps: 500, batch_clips: 32, captions: 1, lr: 3.0e-3, warmup: 20, decay: cosine, beta2: 0.95, validate_every: 125}
decode: {beam: 3}
