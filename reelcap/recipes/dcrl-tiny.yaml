# The demo's recipe: DC-RL and the tiny encoder, trained together from frames on two workers.
version: 1
data: {max_tokens: 16}
model: {name: dcrl, width: 64, encoder_width: 48, attention_width: 32, tie_embeddings: true, dropout: 0.05}
xe: {steps: 600, batch_clips: 16, captions: 3, lr: 5.0e-3, warmup: 20, decay: cosine, validate_every: 150}
scst: {steps: 150, batch_clips: 16, samples: 5, lr: 5.0e-4, validate_every: 50}
decode: {beam: 3}
cluster: {workers: 2}
