# The best that was found for two CPU cores and an hour, feature extraction included. Build the shards with
# --encoder google/siglip-base-patch16-224 --frames 4
version: 1
keep_by: readable_cider
data: {tokenizer: word}
model:
  name: pooled
  width: 256
  dropout: 0.4
  feature_dropout: 0.65
  frame_dropout: 0.5
  text_encoder: google/siglip-base-patch16-224
xe:
  steps: 1500
  batch_clips: 32
  captions: 2
  consensus: 1
  lr: 3.0e-3
  warmup: 50
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 1500
scst:
  steps: 750
  batch_clips: 32
  lr: 7.0e-4
  decay: cosine
  beta2: 0.98
  normalise: true
  reward: {cider: 1, grammar: 0.1}
  grounding: 0.15
  stock_penalty: 10
  cross_entropy: 0.3
  captions: 2
  validate_every: 750
decode: {beam: 5, length_penalty: 1, samples: 128, temperature: 1, unfamiliar_penalty: 0.1, skip_broken: true}
cluster: {workers: 2}
