# Pivot captioning's three routes to Chinese. The shards hold English captions, paired with their translations.
version: 1
recipe: nic-small
settings: {xe.steps: 1400, cluster: {workers: 1, threads: 1}}
variants:
  english: {train: {data.lang: en}, shown: false}
  english-to-chinese:
    recipe: cta-small
    train: {model.frames: none, data.source_lang: en, data.lang: zh, cluster: {workers: 1, threads: 1}}
    shown: false
  serial: {model: english, translator: english-to-chinese}
  words: {train: {data.lang: zh, data.tokenizer: word}}
  characters: {train: {data.lang: zh, data.tokenizer: character}, against: words}
