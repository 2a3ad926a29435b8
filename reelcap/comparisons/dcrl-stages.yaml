# DC-RL against itself before the self-critical stage, and against the local decoder alone, before and after that stage.
version: 1
recipe: dcrl-small
settings: {xe.steps: 400, scst.steps: 400, decode.samples: 0, cluster: {workers: 1, threads: 1}}
variants:
  dc-rl: {}
  fusion: {model: dc-rl, stage: xe}
  baseline+rl: {train: {model.self_learning: false, model.context: false}}
  baseline: {model: baseline+rl, stage: xe}
