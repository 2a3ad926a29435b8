# NIC and the tiny encoder, trained together from frames: a check of an installation.
version: 1
encoder: {lr_scale: 0.15}
model: {name: nic, width: 96, tie_embeddings: true, dropout: 0}
xe: {steps: 500, batch_clips: 32, captions: 1, lr: 3.0e-3, warmup: 20, decay: cosine, beta2: 0.95, validate_every: 125}
decode: {beam: 3}
