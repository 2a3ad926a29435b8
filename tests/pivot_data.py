"""Shards to translate, and a tiny translator, for the tests with and without Ray."""

import json

import torch
import transformers

from reelcap import build_shards

HUMAN = {"en": "Something moves.", "de": "Von Hand geschrieben.", "fr": "Quelque chose bouge."}


def build_source(clips, folder):
    """Frames, and in every split some German and French that people wrote."""
    records = [json.loads(line) for line in (clips / "captions.jsonl").read_text().splitlines()]
    for record in records:
        record["captions"] = {"en": record["captions"]["en"][:1], "de": [HUMAN["de"]], "fr": [HUMAN["fr"]]}
        record["pairs"] = [HUMAN, {"en": HUMAN["en"], "de": HUMAN["de"]}]
    (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = {"encoder": "tiny", "frames": 2, "clips_per_shard": 10, "quiet": True}
    build_shards(folder / "captions.jsonl", media=clips, out=folder / "shards", **options)
    return folder / "shards"


def save_t5(folder):
    words = [f"▁{word}" for word in ("red", "green", "blue", "yellow", "circle", "square", "left", "right", "moves")]
    tokenizer = transformers.T5Tokenizer([(t, -1.0) for t in ("<pad>", "</s>", "<unk>", "▁", *words)], extra_ids=0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "initializer_factor": 5.0}
    torch.manual_seed(0)
    config = transformers.T5Config(**sizes, vocab_size=len(tokenizer), decoder_start_token_id=0)
    model = transformers.T5ForConditionalGeneration(config)
    model.generation_config.update(suppress_tokens=[0, 2, 3], min_length=3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
