version: 1
model: {name: "my_captioner:MeanGRU", width: 96}
xe: {steps: 500, lr: 3.0e-3}
scst:
  steps: 100
  reward: {cider: 1, "my_captioner:brevity": 0.5}
  dropout: false
  normalise: true
  kl: 0.05
