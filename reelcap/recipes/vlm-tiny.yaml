# Frames to encoder to language model, all in training: a check of an installation. It downloads Flan-T5 small.
version: 1
encoder: {lr_scale: 0.15}
model: {name: vlm, language: google/flan-t5-small, width: 32, tokens: 2, dropout: 0}
language: {tune: lora, rank: 4}
xe: {steps: 300, batch_clips: 16, captions: 1, lr: 3.0e-3, warmup: 20, decay: cosine, beta2: 0.95, validate_every: 100}
decode: {beam: 3}
