# DC-RL for two CPU cores and about a thousand clips of features.
version: 1
data: {tokenizer: word, max_tokens: 20}
model: {name: dcrl, width: 192, encoder_width: 96, attention_width: 96, tie_embeddings: true, dropout: 0.4}
xe:
  steps: 1000
  batch_clips: 32
  captions: 3
  lr: 3.0e-3
  warmup: 50
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 200
scst:
  steps: 500
  batch_clips: 32
  samples: 5
  lr: 3.0e-4
  beta2: 0.98
  dropout: false
  validate_every: 100
decode: {beam: 5, length_penalty: 0.5}
cluster: {workers: 2}
