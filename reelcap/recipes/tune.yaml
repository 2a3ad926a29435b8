# Tunes the hub model that the shards were built with, through LoRA, on GPUs. Steps and batches follow the data.
version: 1
validate_first: true
keep_by: readable_cider
model: {name: hub}
language: {tune: lora, rank: 32}
xe: {epochs: 4, max_batch_clips: 32, captions: 8, lr: 2.0e-4, decay: cosine, beta2: 0.95, clip_norm: 1}
scst:
  epochs: 2
  max_batch_clips: 32
  samples: 5
  lr: 5.0e-5
  decay: cosine
  beta2: 0.95
  clip_norm: 1
  reward: {smoothed_cider: 3, grammar: 0.1}
  grounding: 0.88
  stock_penalty: 2
  cross_entropy: 0.1
decode: {beam: 3, skip_broken: true, precision: auto}
deepspeed: {zero: 2, checkpoint_activations: true}
