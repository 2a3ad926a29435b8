# XLSNet after cross-entropy: without semantics, with them as the paper has them, and with the small recipe's.
version: 1
recipe: xlsnet-small
settings: {scst.steps: 0, decode.samples: 0, cluster: {workers: 1, threads: 1}}
variants:
  no-semantics: {train: {model.semantics: none}}
  paper: {train: {model.detector_folds: 1, model.tag_lift: false}}
  semantics: {train: {model.detector_folds: 4, model.tag_lift: true}}
