version: 1
seed: 0
precision: auto
start_from: null
data:
  lang: english
  source_lang: null
  mask_source: 0.0
  tokenizer: shards
  min_count: 4
  max_vocabulary: 16000
  max_tokens: 28
  glove: null
encoder:
  tune: null
  rank: 16
  lr_scale: 0.1
resampler:
  tune: whole
  rank: 16
  lr_scale: 1.0
language:
  tune: lora
  rank: 16
  lr_scale: 1.0
augment:
  crop: 1.0
  colour: 0.0
  flip: false
model:
  name: vlm
  dropout: 0.4
  regions: false
  language: tiny-gpt2
  vocabulary: captions
  frames: attention
  width: 256
  tokens: 2
  layers: 1
  shortcuts: true
detector:
  steps: 500
  batch_clips: 16
  captions: 5
  consensus: 0.0
  optimizer: adamw
  lr: 0.001
  warmup: 0
  decay: none
  decay_every: 1000
  decay_factor: 0.5
  weight_decay: 0.0
  beta2: 0.999
  clip_norm: 5.0
  dropout: true
  validate_every: 500
xe:
  steps: 500
  batch_clips: 32
  captions: 1
  consensus: 1.0
  optimizer: adamw
  lr: 0.002
  warmup: 30
  decay: cosine
  decay_every: 1000
  decay_factor: 0.5
  weight_decay: 0.1
  beta2: 0.98
  clip_norm: 5.0
  dropout: true
  validate_every: 500
scst:
  steps: 0
  batch_clips: 16
  captions: 1
  consensus: 0.0
  optimizer: adamw
  lr: 5.0e-05
  warmup: 0
  decay: none
  decay_every: 1000
  decay_factor: 0.5
  weight_decay: 0.0
  beta2: 0.999
  clip_norm: 5.0
  dropout: true
  validate_every: 500
  samples: 5
  baseline: others
  reward: cider
  normalise: false
  kl: 0.0
decode:
  beam: 3
  length_penalty: 1.0
  samples: 0
  temperature: 0.8
  precision: fp32
checkpoint:
  every: 250
  keep: 2
deepspeed:
  zero: 0
  accumulate: 1
  offload: none
  checkpoint_activations: false
cluster:
  workers: 2
  device: auto
  threads: null
  reward_actors: 1
  lost_after: 10.0
  restarts: 5
mlflow:
  uri: null
  experiment: reelcap
  run_name: null
  log_model: true
profile:
  steps: 0
  after: 10
# cluster: started on this machine
# training: 2 workers with 1 CPU
# reward actors: none
# steps: 500 xe
