# DC-RL at the paper's size, for a GPU. Build the shards with --encoder resnet152.tv_in1k --motion r3d_18 --frames 25.
# The paper gives no batch size or number of steps: these make about 30 and 10 passes over MSR-VTT's captions.
# The paper's own limits are data.min_count=2 data.max_tokens=21.
version: 1
data: {tokenizer: word}
model:
  name: dcrl
  width: 1024
  encoder_width: 1024
  attention_width: 1024
  dropout: 0.5
  context_weight: 0.8
  self_learning_weight: 0.8
  rl_context_weight: 0.1
  local_share: 0.8
xe: {steps: 24000, batch_clips: 32, captions: 5, lr: 1.0e-4, validate_every: 500}
scst: {steps: 8000, batch_clips: 32, samples: 5, baseline: greedy, lr: 1.0e-4, validate_every: 250}
decode: {beam: 5}
checkpoint: {every: 500}
