"""A tuned hub model as a plain transformers folder, or as a PEFT adapter, with a model card."""

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import torch

from reelcap.base.errors import ReelcapError
from reelcap.base.terminal import quiet_transformers
from reelcap.models.tuning import ALPHA_PER_RANK, is_adapter
from reelcap.models.weights import tensor_bytes

if TYPE_CHECKING:
    from reelcap.models.hub.policy import HubPolicy


def export(policy: "HubPolicy", folder: Path, *, adapter: bool) -> None:
    """Write a policy that was loaded for inference. Merged weights are fp32, as 16 bits would round the tuning."""
    processor, card, network = policy.processor, policy.processor.card, policy.network
    with quiet_transformers():
        from transformers import GenerationConfig

        if adapter:
            _save_adapter(policy, folder)
        else:
            for name in network.config.sub_configs:  # these still name the published type
                getattr(network.config, name).dtype = network.dtype
            network.save_pretrained(folder)
        processor.chat.processor.save_pretrained(folder)
        beams = (
            {"length_penalty": card.decode.length_penalty, "early_stopping": "never"} if card.decode.beam > 1 else {}
        )
        GenerationConfig(
            do_sample=False,
            repetition_penalty=1.0,  # left unset, the base model's would apply
            no_repeat_ngram_size=0,
            num_beams=card.decode.beam,
            max_new_tokens=card.decode_tokens,
            eos_token_id=[processor.chat.end, *policy.other_stops],
            pad_token_id=processor.chat.tokenizer.pad_token_id,
            **beams,
        ).save_pretrained(folder)
    template = resources.files(__package__).joinpath("model_card.md.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["python"] = lambda value: repr(value).replace("`", r"\x60")
    text = environment.from_string(template).render(
        card=card,
        base=processor.source.name,
        on_hub=not Path(processor.source.name).is_absolute(),
        revision=processor.source.revision,
        adapter=adapter,
        prompt=processor.config.prompt.strip(),
        as_video=processor.chat.reads_video,
        image_options=processor.chat.image_options,
    )
    (folder / "README.md").write_text(text, encoding="utf-8")


def _save_adapter(policy: "HubPolicy", folder: Path) -> None:
    from peft import LoraConfig

    weights = {name.removeprefix("network.").replace(".default.", "."): value for name, value in policy.loaded.items()}
    if not weights or not all(map(is_adapter, weights)):
        raise ReelcapError("only a model that was tuned through LoRA alone has an adapter: leave out --adapter")
    ranks = {name.partition(".lora_")[0]: len(value) for name, value in weights.items() if ".lora_A." in name}
    rank = max(ranks.values())
    others = {name: own for name, own in ranks.items() if own != rank}
    LoraConfig(
        r=rank,
        lora_alpha=ALPHA_PER_RANK * rank,
        target_modules=sorted(ranks),
        rank_pattern=others,
        alpha_pattern={name: ALPHA_PER_RANK * own for name, own in others.items()},
        base_model_name_or_path=policy.processor.source.name,
        inference_mode=True,
    ).save_pretrained(str(folder))
    named = {f"base_model.model.{name}": value.to(torch.float32) for name, value in weights.items()}
    (folder / "adapter_model.safetensors").write_bytes(tensor_bytes(named))
