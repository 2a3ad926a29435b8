# As 6bd030f had it, less its text limits, so that a run that began then resumes with the same command.
version: 1
data: {tokenizer: word}
model:
  name: xlsnet
  width: 128
  heads: 4
  encoder_layers: 1
  embedding_width: 128
  detector_width: 256
  dropout: 0.5
  variational_scale: 0.4
detector: {steps: 150, batch_clips: 32, lr: 2.0e-3, warmup: 10, decay: cosine, weight_decay: 0.1}
xe:
  steps: 1000
  batch_clips: 32
  captions: 2
  consensus: 1
  lr: 3.0e-3
  warmup: 50
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 100000
scst: {steps: 750, batch_clips: 32, samples: 5, lr: 3.0e-4, beta2: 0.98, validate_every: 100000}
decode: {beam: 5, length_penalty: 1}
cluster: {workers: 2}
