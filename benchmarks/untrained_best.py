"""What the recipe `best` needs, with nothing downloaded: its two models with random weights, and synthetic videos."""

import json

import av
import numpy as np
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from synthetic_shards import synthetic_captions, synthetic_words

T5_BASE = {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12}
T5_TINY = {"d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 2}
SIGLIP_TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
T5_TOKENS, FRAMES = 32_128, 8


def save_encoder(folder, tiny):
    """SigLIP's default config is its base size."""
    transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**SIGLIP_TINY if tiny else {})).save_pretrained(
        folder
    )
    transformers.SiglipImageProcessor().save_pretrained(folder)
    return folder


def save_language_model(folder, tiny):
    """Each synthetic word is one token."""
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    tokens = [*special.values(), *synthetic_words(T5_TOKENS - len(special))]
    words = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
    sizes = T5_TINY if tiny else T5_BASE
    config = transformers.T5Config(
        vocab_size=T5_TOKENS, feed_forward_proj="gated-gelu", decoder_start_token_id=0, **sizes
    )
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


def write_videos(folder, train_clips, words, side=224):
    """Of blurred noise, whose JPEG frames are about as large as a photograph's. Returns the annotations."""
    folder.mkdir()
    rng, vocabulary, rows = np.random.default_rng(0), np.array(synthetic_words(words)), []
    for number, split in enumerate(["train"] * train_clips + ["val"] * 8):
        with av.open(folder / f"{number}.avi", "w") as video:
            stream = video.add_stream("mpeg4", FRAMES, width=side, height=side, bit_rate=2_000_000)
            for noise in rng.integers(256, size=(FRAMES, 28, 28, 3), dtype=np.uint8):
                video.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(noise).resize((side, side)))))
            video.mux(stream.encode())
        rows.append({"media": f"{number}.avi", "split": split, "captions": synthetic_captions(rng, vocabulary)})
    (folder / "captions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "captions.jsonl"
