# The best that was found for two CPU cores and an hour, feature extraction included. Build the shards with
# --encoder google/siglip-base-patch16-224 --frames 4
# The model is DC-RL's local decoder alone: an LSTM with attention over the frames.
version: 1
data: {tokenizer: word, max_tokens: 22}
model:
  name: dcrl
  self_learning: false
  context: false
  regions: false
  width: 192
  encoder_width: 128
  attention_width: 64
  tie_embeddings: true
  dropout: 0.55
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
  validate_every: 1000
scst:
  steps: 900
  batch_clips: 32
  lr: 3.0e-4
  beta2: 0.98
  dropout: false
  normalise: true
  kl: 0.1
  validate_every: 300
decode: {beam: 5, length_penalty: 1, samples: 64, temperature: 1}
cluster: {workers: 2}
