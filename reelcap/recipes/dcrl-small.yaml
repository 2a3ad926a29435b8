# DC-RL for two CPU cores and about a thousand clips of features. docs/methods.md says where it departs from the paper.
# Each stage is validated once: a hundred validation clips are too noisy to choose between nearby steps.
version: 1
data: {tokenizer: word}
model:
  name: dcrl
  width: 256
  encoder_width: 128
  attention_width: 32
  tie_embeddings: true
  dropout: 0.3
  feature_dropout: 0.65
  feature_scale: 0.3
  context_weight: 0.3
  self_learning_weight: 0.3
  rl_context_weight: 0.05
  local_share: 0.9
xe:
  steps: 600
  batch_clips: 32
  captions: 3
  consensus: 1
  lr: 3.0e-3
  warmup: 40
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 100000
scst:
  steps: 500
  batch_clips: 32
  samples: 5
  lr: 2.0e-4
  decay: cosine
  beta2: 0.98
  normalise: true
  validate_every: 100000
decode: {beam: 3, length_penalty: 1, samples: 32}
cluster: {workers: 2}
