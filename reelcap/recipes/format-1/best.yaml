# As 6bd030f had it, less its text limits, so that a run that began then resumes with the same command.
version: 1
model: {name: vlm, language: google/flan-t5-base, regions: true, width: 512, tokens: 32, layers: 2, dropout: 0.1}
encoder: {tune: lora, rank: 16, lr_scale: 0.3}
language: {tune: whole, lr_scale: 0.3}
augment: {crop: 0.7, colour: 0.2}
xe:
  steps: 6000
  batch_clips: 64
  captions: 4
  lr: 3.0e-4
  warmup: 200
  decay: cosine
  weight_decay: 0.05
  beta2: 0.98
  clip_norm: 1
  validate_every: 500
scst:
  steps: 1500
  batch_clips: 64
  lr: 2.0e-5
  beta2: 0.98
  clip_norm: 1
  dropout: false
  normalise: true
  kl: 0.1
  validate_every: 250
decode: {beam: 5, length_penalty: 1, samples: 32, temperature: 1}
checkpoint: {every: 250}
deepspeed: {zero: 2, checkpoint_activations: true}
cluster: {workers: [2, 8], reward_actors: 2}
