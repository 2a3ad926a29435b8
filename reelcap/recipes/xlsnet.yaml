# XLSNet at the paper's size, for a GPU. Build the shards with --encoder resnext101_64x4d.tv_in1k --frames 35.
# 7,600 steps of 128 captions are 20 passes over MSVD's. Add data.glove=FILE for 300-wide GloVe vectors.
version: 1
data: {tokenizer: word}
model:
  name: xlsnet
  width: 1024
  heads: 8
  encoder_layers: 2
  embedding_width: 300
  factor_width: 64
  semantics: both
  tags: 300
  detector_width: 512
  dropout: 0.5
detector: {steps: 1000, batch_clips: 128, lr: 1.0e-3, decay: cosine}
xe: {steps: 7600, batch_clips: 128, captions: 1, lr: 1.0e-4, decay: steps, decay_every: 1000, decay_factor: 0.96}
scst: {steps: 2000, batch_clips: 128, samples: 5, reward: cider, lr: 1.0e-5, validate_every: 250}
decode: {beam: 5}
checkpoint: {every: 500}
