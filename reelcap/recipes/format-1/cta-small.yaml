# As 6bd030f had it, less its text limits, so that a run that began then resumes with the same command.
version: 1
data: {tokenizer: subword}
model: {name: cta, width: 128, embedding_width: 128, attention_width: 64, tie_embeddings: true, dropout: 0.25}
xe:
  steps: 1800
  batch_clips: 48
  captions: 1
  lr: 4.0e-3
  warmup: 50
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 100000
decode: {beam: 3, length_penalty: 1}
cluster: {workers: 2}
