"""Tiny language models with random weights and real tokenizers, saved as transformers saves them."""

from functools import cache

import torch

from reelcap.models.pretrained.language_model import LanguageSpec

# Dropout is on, as it is in the published models.
CONFIGS = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 128, "initializer_range": 0.2},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
    | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "initializer_factor": 0.5},
    "llama": {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    | {"num_key_value_heads": 2, "initializer_range": 0.2},
}
WORDS = "a the is red green blue yellow circle square triangle moving moves left right up down then ein dann Kreis"


def config_of(family, size):
    return {"model_type": family, "vocab_size": size, "bos_token_id": 1, "eos_token_id": 1, **CONFIGS[family]}


def tiny_spec(family, words):
    """Its ids are in another order than reelcap's."""
    size, tokens = max(words, 7) + 5, tuple(range(words + 3, 3, -1))
    tied, special = family == "gpt2", (0, 2, 0, 1)
    return LanguageSpec(
        config=config_of(family, size), tied=tied, size=size, special=special, reserved=(0, 1, 2), tokens=tokens
    )


@cache
def tokenizer():
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    trained = ByteLevelBPETokenizer(add_prefix_space=True)
    trained.train_from_iterator([WORDS], 340, 1, False, ["<pad>", "</s>", "<unk>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )


def save_language_model(family, folder):
    import transformers

    torch.manual_seed(0)
    config = config_of(family, len(tokenizer()))
    kind = transformers.AutoModelForSeq2SeqLM if family == "t5" else transformers.AutoModelForCausalLM
    model = kind.from_config(transformers.AutoConfig.for_model(**config))
    if family == "t5":  # as in Flan-T5
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 2)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def towers(end):
    """The config of a tiny picture and text model."""
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(tokenizer()), "max_position_embeddings": 8, "bos_token_id": 1, "eos_token_id": end}
    return {"vision_config": tower | {"image_size": 32, "patch_size": 8}, "text_config": tower | text}


def save_siglip(folder):
    import transformers

    torch.manual_seed(0)
    config = transformers.SiglipConfig(**towers(end=1))
    for part in (
        transformers.SiglipModel(config),
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}),
        tokenizer(),
    ):
        part.save_pretrained(folder)
