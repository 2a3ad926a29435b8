# Tunes the hub model that the shards were built with, through LoRA, on a CPU. Steps and batches follow the data.
version: 1
validate_first: true
keep_by: readable_cider
model: {name: hub}
language: {tune: lora, rank: 16}
xe: {epochs: 4, max_steps: 120, max_batch_clips: 8, captions: 8, consensus: 1, lr: 4.0e-4, decay: cosine, beta2: 0.95, clip_norm: 1}
scst:
  epochs: 4
  max_steps: 170
  max_batch_clips: 8
  samples: 8
  lr: 2.0e-4
  decay: cosine
  beta2: 0.95
  clip_norm: 1
  reward: {smoothed_cider: 3, grammar: 0.1}
  grounding: 0.88
  stock_penalty: 2
  cross_entropy: 0.1
decode: {beam: 3, skip_broken: true}
checkpoint: {every: 25}
