# DC-RL's ablation table, and the baseline with RL of its figure 4. Every run takes 600 steps on one core.
version: 1
recipe: dcrl-small
settings: {xe.steps: 480, scst.steps: 120, decode.samples: 0, cluster: {workers: 1, threads: 1}}
equal_steps: true
variants:
  baseline: {train: {model.self_learning: false, model.context: false, scst.steps: 0}}
  two-stream: {train: {model.context: false, scst.steps: 0}}
  context: {train: {model.self_learning: false, scst.steps: 0}}
  fusion: {train: {scst.steps: 0}}
  baseline+rl: {train: {model.self_learning: false, model.context: false}}
  dc-rl: {}
