# Goes on from a trained model, given with --from, on some tens or hundreds of clips. The model's settings are kept.
version: 1
data: {min_count: 1}
detector: {steps: 0}
xe: {steps: 200, batch_clips: 16, captions: 2, lr: 3.0e-4, warmup: 10, decay: cosine, beta2: 0.98, validate_every: 25}
decode: {beam: 5, length_penalty: 1}
