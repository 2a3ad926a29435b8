"""Tiny image- and video-text-to-text models with random weights, saved as transformers saves the published ones."""

import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from language_models import WORDS

FAMILIES = ("smolvlm", "qwen2_5_vl", "qwen3_vl", "llava_onevision", "internvl", "gemma3")
TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "initializer_range": 0.15}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
QWEN_MARKS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]


def template(image, video, end="<|im_end|>", start=""):
    return (
        start + "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
        "{% if part.type == 'image' %}" + image + "{% elif part.type == 'video' %}" + video
        + "{% else %}{{ part.text }}{% endif %}{% endfor %}" + end + "\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
    )  # fmt: skip


def tokenizer(marks=(), bos_token=None, **named):
    trained = ByteLevelBPETokenizer()
    special = ["<pad>", "<|endoftext|>", "<|im_end|>", "<|im_start|>", *marks, *named.values()]
    trained.train_from_iterator([f"{WORDS} user assistant Describe this"], 360, 1, False, special)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=trained._tokenizer,
        pad_token="<pad>",
        eos_token="<|im_end|>",
        bos_token=bos_token,
        extra_special_tokens=named,
    )


def smolvlm():
    words = tokenizer(["<fake_token_around_image>", "<image>", "<video>", "<global-img>", "<end_of_utterance>"])
    edge = {"longest_edge": 32}
    processor = hf.SmolVLMProcessor(
        hf.SmolVLMImageProcessor(size={"longest_edge": 64}, max_image_size=edge),
        words,
        hf.SmolVLMVideoProcessor(size=edge, max_image_size=edge),
        image_seq_len=4,
        # As published, it has no branch for video, which the processor's own template has.
        chat_template="<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
        "{% for part in turn.content %}"
        "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}<end_of_utterance>\n{% endfor %}"
        "{{ 'Assistant:' if add_generation_prompt }}",
    )
    text = TEXT | {"model_type": "llama", "vocab_size": len(words)}
    return processor, hf.SmolVLMConfig(
        text_config=text, vision_config=VISION, image_token_id=processor.image_token_id, scale_factor=2, pad_token_id=0
    )


def qwen(kind, config, video_processor, vision, rope=None, **text):
    words = tokenizer(QWEN_MARKS)
    sizes = {"patch_size": 8, "size": {"shortest_edge": 32 * 32, "longest_edge": 4 * 48 * 48}}
    marks = [f"<|vision_start|><|{name}_pad|><|vision_end|>" for name in ("image", "video")]
    processor = kind(hf.Qwen2VLImageProcessor(**sizes), words, video_processor(**sizes), template(*marks))
    names = ("vision_start", "vision_end", "image", "video")
    ids = {f"{name}_token_id": words.convert_tokens_to_ids(mark) for name, mark in zip(names, QWEN_MARKS, strict=True)}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]} | (rope or {})
    tower = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 8}
    return processor, config(
        text_config=TEXT | {"vocab_size": len(words), "rope_parameters": rope} | text,
        vision_config=tower | {"out_hidden_size": 32} | vision,
        **ids,
    )


def qwen2_5_vl():
    vision = {"fullatt_block_indexes": [1], "window_size": 32}
    return qwen(hf.Qwen2_5_VLProcessor, hf.Qwen2_5_VLConfig, hf.Qwen2VLVideoProcessor, vision)


def qwen3_vl():
    vision = {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 16}
    return qwen(hf.Qwen3VLProcessor, hf.Qwen3VLConfig, hf.Qwen3VLVideoProcessor, vision)


def qwen3_5():
    """Its first layer is recurrent."""
    heads = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
    heads |= {"linear_num_value_heads": 2, "layer_types": ["linear_attention", "full_attention"]}
    vision, rope = {"num_position_embeddings": 16}, {"partial_rotary_factor": 1.0}
    return qwen(hf.Qwen3VLProcessor, hf.Qwen3_5Config, hf.Qwen3VLVideoProcessor, vision, rope, **heads)


def llava_onevision():
    words, grids = tokenizer(["<image>", "<video>"]), {"image_grid_pinpoints": [[32, 32], [32, 64], [64, 64]]}
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(**SQUARE, **grids),
        words,
        hf.LlavaOnevisionVideoProcessor(**SQUARE),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=template("<image>\n", "<video>\n"),
    )
    return processor, hf.LlavaOnevisionConfig(
        text_config=TEXT | {"model_type": "qwen2", "vocab_size": len(words)},
        vision_config=VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=processor.image_token_id,
        video_token_index=processor.video_token_id,
        **grids,
    )


def internvl():
    words = tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<IMG_CONTEXT>", video_token="<video>"
    )
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(**SQUARE),
        words,
        hf.InternVLVideoProcessor(**SQUARE),
        image_seq_length=4,
        chat_template=template("<IMG_CONTEXT>\n", "<video>\n"),
    )
    return processor, hf.InternVLConfig(
        text_config=TEXT | {"model_type": "qwen2", "vocab_size": len(words)},
        vision_config=VISION,
        image_token_id=processor.image_token_id,
        image_seq_length=4,
    )


def gemma3():
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    words = tokenizer(["<bos>"], "<bos>", **marks)
    chat = template("<start_of_image>", "", start="{{ bos_token }}")
    processor = hf.Gemma3Processor(hf.Gemma3ImageProcessor(**SQUARE), words, chat, image_seq_length=4)
    layers = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 4}
    return processor, hf.Gemma3Config(
        text_config=TEXT | layers | {"vocab_size": len(words)},
        vision_config=VISION | {"vision_use_head": False},
        mm_tokens_per_image=4,
        boi_token_index=words.boi_token_id,
        eoi_token_index=words.eoi_token_id,
        image_token_index=words.image_token_id,
        tie_word_embeddings=False,
    )


def save_chat_model(family, folder):
    torch.manual_seed(0)
    processor, config = globals()[family]()
    model = hf.AutoModelForImageTextToText.from_config(config)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:  # some start at zero, or too small for a picture to matter
            torch.nn.init.normal_(weight, std=0.1 if "embed" in name else 1.5 / weight[0].numel() ** 0.5)
    end = "<end_of_utterance>" if family == "smolvlm" else "<|im_end|>"
    stops = processor.tokenizer.convert_tokens_to_ids([end, "<|endoftext|>"])
    # Published folders ask for sampling, which reelcap must not follow.
    model.generation_config = hf.GenerationConfig(
        eos_token_id=stops, pad_token_id=0, do_sample=True, top_k=2, repetition_penalty=1.5
    )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
