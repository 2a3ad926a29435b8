"""Qwen2.5-VL at the published size of 3 billion weights, with random ones, so that nothing is downloaded."""

import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from synthetic_shards import synthetic_words

LANGUAGE_3B = {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36, "num_attention_heads": 16}
LANGUAGE_TINY = {"hidden_size": 256, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TOWER_3B = {"hidden_size": 1280, "intermediate_size": 3420, "depth": 32, "fullatt_block_indexes": [7, 15, 23, 31]}
TOWER_TINY = {"hidden_size": 64, "intermediate_size": 16, "depth": 1, "fullatt_block_indexes": [0]}
MARKS = {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
MARKS |= {"image": "<|image_pad|>", "video": "<|video_pad|>"}
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>"
    "{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
)


def qwen_tokenizer(words):
    """Each synthetic word is one token, and so is each of the template's."""
    trained, special = ByteLevelBPETokenizer(), ["<|endoftext|>", "<|im_end|>", "<|im_start|>", *MARKS.values()]
    texts = [f"{word} {word}" for word in synthetic_words(words)]
    texts += ["user", "assistant", "Describe this in one short sentence."]
    trained.train_from_iterator(texts, 4 * words + 512, 1, False, special)
    return hf.PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, pad_token=special[0], eos_token=special[1])


def qwen_config(tokenizer, tiny):
    ends = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    text = (LANGUAGE_TINY if tiny else LANGUAGE_3B) | {"vocab_size": 4096 if tiny else 151_936}
    return hf.Qwen2_5_VLConfig(
        text_config=text | ends | {"num_key_value_heads": 1 if tiny else 2, "rope_parameters": rope},
        vision_config=(TOWER_TINY if tiny else TOWER_3B) | {"num_heads": 16, "out_hidden_size": text["hidden_size"]},
        tie_word_embeddings=True,
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in MARKS.items()},
    )


def save_qwen(folder, words, tiny, device):
    """The weights are drawn on `device`, and stored in bf16 as the published ones are."""
    torch.manual_seed(0)
    tokenizer = qwen_tokenizer(words)
    with device:
        model = hf.AutoModelForImageTextToText.from_config(qwen_config(tokenizer, tiny), dtype=torch.bfloat16)
    # TRL fails on a sampled placeholder. With logits of zero, and the others spread widely, none is drawn.
    with torch.no_grad():
        model.get_input_embeddings().weight[tokenizer.convert_tokens_to_ids(list(MARKS.values()))] = 0
        model.get_decoder().norm.weight *= 3 / (0.02 * model.config.text_config.hidden_size**0.5)
    model.save_pretrained(folder)
    pictures = hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor()
    hf.Qwen2_5_VLProcessor(*pictures, chat_template=TEMPLATE).save_pretrained(folder)
    return folder
