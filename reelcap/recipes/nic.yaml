# NIC as pivot captioning trains it, for a GPU. Build the shards with --encoder inception_resnet_v2.tf_in1k.
# 147,000 steps are 8 passes over COCO's 586,000 training captions.
# The paper's own limits are data.max_vocabulary=12000 for English, and 16000 for Chinese.
version: 1
data: {tokenizer: word}
model: {name: nic, width: 512, uniform_init: 0.08, dropout: 0.3}
xe:
  steps: 588000
  batch_clips: 32
  captions: 1
  optimizer: sgd
  lr: 2.0
  decay: steps
  decay_every: 147000
  decay_factor: 0.5
  clip_norm: 5
  validate_every: 18000
decode: {beam: 4}
checkpoint: {every: 6000}
