# As 6bd030f had it, less its text limits, so that a run that began then resumes with the same command.
version: 1
data: {tokenizer: word}
model: {name: dcrl, width: 160, encoder_width: 64, attention_width: 64, tie_embeddings: true, dropout: 0.55}
xe:
  steps: 1600
  batch_clips: 32
  captions: 2
  consensus: 1
  lr: 3.0e-3
  warmup: 50
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 1600
scst:
  steps: 750
  batch_clips: 32
  samples: 5
  lr: 1.0e-4
  beta2: 0.98
  dropout: false
  validate_every: 750
decode: {beam: 5, length_penalty: 1}
cluster: {workers: 2}
