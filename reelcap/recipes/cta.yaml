# CTA at the paper's size, for a GPU. Build the shards with --encoder resnet152.tv_in1k --motion s3d --frames 32.
# 40,000 steps are about 20 passes over VATEX's 130,000 training pairs.
version: 1
data: {tokenizer: subword}
model:
  name: cta
  width: 1024
  embedding_width: 512
  attention_width: 1024
  dropout: 0.1
  clip_slope: 0
  margin: 0.2
  triplet_weight: 1
xe: {steps: 40000, batch_clips: 64, captions: 1, lr: 1.0e-4, validate_every: 2000}
decode: {beam: 5, length_penalty: 1}
checkpoint: {every: 1000}
