# XLSNet's ablation tables. After the detector, every run takes 800 steps on one core.
version: 1
recipe: xlsnet-small
settings: {xe.steps: 640, scst.steps: 160, decode.samples: 0, cluster: {workers: 1, threads: 1}}
equal_steps: true
variants:
  no-semantics: {train: {model.semantics: none, scst.steps: 0}}
  classes: {train: {model.semantics: classes, scst.steps: 0}}
  tags: {train: {model.semantics: tags, scst.steps: 0}}
  both: {train: {scst.steps: 0}}
  plain-cell: {train: {model.variational_scale: 0, model.layer_norm: false, scst.steps: 0}, against: both}
  cider-reward: {train: {scst.reward: cider}, against: both}
  overall-reward: {train: {scst.reward: overall}, against: both}
