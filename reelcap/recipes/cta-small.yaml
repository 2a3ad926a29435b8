# CTA for two CPU cores and some thousands of sentence pairs. docs/methods.md says where it departs from the paper.
version: 1
data: {tokenizer: subword}
model:
  name: cta
  width: 128
  embedding_width: 128
  attention_width: 64
  tie_embeddings: true
  dropout: 0.25
  feature_dropout: 0.65
  direction: frame_to_text
  triplet_softness: 0.05
  match_embeddings: true
  picture_noise: 1.5
  gate: true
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
