# The demo's recipe: DC-RL and the tiny encoder, trained together from frames on two workers.
version: 1
encoder: {lr_scale: 0.15}
model: {name: dcrl, width: 128, encoder_width: 64, attention_width: 32, tie_embeddings: true, dropout: 0}
xe: {steps: 500, batch_clips: 32, captions: 1, lr: 3.0e-3, warmup: 20, decay: cosine, beta2: 0.95, validate_every: 125}
scst: {steps: 150, batch_clips: 16, samples: 4, lr: 3.0e-4, beta2: 0.95, validate_every: 50}
decode: {beam: 3}
cluster: {workers: 2}
