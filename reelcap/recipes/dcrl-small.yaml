# DC-RL for two CPU cores and about a thousand clips of features.
version: 1
data: {max_tokens: 20}
model: {name: dcrl, width: 256, encoder_width: 128, attention_width: 128, tie_embeddings: true, dropout: 0.4}
xe: {steps: 1000, batch_clips: 32, captions: 3, lr: 2.0e-3, warmup: 50, decay: cosine, weight_decay: 0.1, validate_every: 100}
scst: {steps: 600, batch_clips: 32, samples: 5, lr: 1.0e-4, validate_every: 100}
decode: {beam: 5}
