# CTA and the tiny encoder, trained together from frames of synthetic clips.
version: 1
encoder: {lr_scale: 0.15}
model: {name: cta, width: 48, embedding_width: 32, attention_width: 32, tie_embeddings: true, dropout: 0}
xe: {steps: 400, batch_clips: 16, captions: 1, lr: 6.0e-3, warmup: 20, decay: cosine, beta2: 0.95, validate_every: 400}
decode: {beam: 3}
