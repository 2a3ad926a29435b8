# Does the translator look at the picture? Half the source's content words are hidden, then the pictures are swapped.
version: 1
recipe: cta-small
settings: {cluster: {workers: 1, threads: 1}}
variants:
  text-only: {train: {model.frames: none}}
  cta: {}
  cta-shuffled: {model: cta, shuffle: true}
  masked-text-only: {train: {model.frames: none, data.mask_source: 0.5}}
  masked-cta: {train: {data.mask_source: 0.5}, against: masked-text-only}
  masked-cta-shuffled: {model: masked-cta, shuffle: true, against: masked-text-only}
