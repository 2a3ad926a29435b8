# DistilGPT2 with LoRA, for two CPU cores. Build the shards with --encoder google/siglip-base-patch16-224 --frames 4
version: 1
model: {name: vlm, language: distilbert/distilgpt2, tokens: 2, shortcuts: true, dropout: 0.4}
language: {tune: lora, rank: 16}
xe:
  steps: 500
  batch_clips: 32
  captions: 1
  consensus: 1
  lr: 2.0e-3
  warmup: 30
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 500
decode: {beam: 3, length_penalty: 1}
checkpoint: {every: 250}
cluster: {workers: 2}
