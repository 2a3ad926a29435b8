# NIC for two CPU cores and some thousands of images. On Flickr8k a self-critical stage lowered its validation CIDEr.
version: 1
data: {tokenizer: word}
model: {name: nic, width: 256, tie_embeddings: true, dropout: 0.3}
xe:
  steps: 2200
  batch_clips: 40
  captions: 2
  consensus: 1
  lr: 3.0e-3
  warmup: 50
  decay: cosine
  weight_decay: 0.1
  beta2: 0.98
  validate_every: 100000
decode: {beam: 5, length_penalty: 0.5}
cluster: {workers: 2}
