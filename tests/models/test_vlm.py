"""vlm beside transformers' own decoding, and the ways to tune a part."""

import pytest
import tokenizers
import torch
import transformers

from language_models import tokenizer
from reelcap import ReelcapError
from reelcap.base.text.tokenizer import END, UNKNOWN
from reelcap.models.batch import Sentences
from reelcap.models.captioner.inputs import Visuals
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.encoders import FrameEncoder, pretrained_encoder
from reelcap.models.encoders.tiny import TINY
from reelcap.models.pretrained.language_model import load_language_model
from reelcap.models.pretrained.processor import LanguageVocabulary
from reelcap.models.pretrained.tokenizer import PretrainedTokenizer
from reelcap.models.tuning import (
    load_merged_weights,
    merged_weights,
    recompute_activations,
    repeated_blocks,
    set_tuning,
)
from reelcap.models.vlm import VLM, VLMConfig
from support import WIDTHS, generate, random_visuals, search, tiny_model

FAMILIES = ["t5", "gpt2", "llama"]
CLIPS, SENTENCES = torch.tensor([0, 1, 1, 2]), Sentences.pad([[4, 5, 3], [6, 7, 8, 9, 3], [3], [10, 4]])


def scores(model, visuals=None):
    memory = model.encode(visuals or random_visuals([4, 2, 3]))
    return model.score(memory, model.start(memory, CLIPS), SENTENCES)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_cached_decoding_writes_what_transformers_does_without_a_cache(language_models, family):
    spec = load_language_model(language_models[family]).spec
    ids, is_t5 = torch.tensor(spec.target_ids()), family == "t5"
    config = VLMConfig(name="vlm", tokens=3, language=language_models[family])
    torch.manual_seed(0)
    model = VLM(config, LanguageVocabulary(len(ids), 2, END, (0, 1, 2), language=spec), WIDTHS).eval()
    model.initialise_from(None)
    model.resampler.scale *= 5  # so that the clip matters to random weights
    visuals = random_visuals([4, 2, 3])
    memory = model.encode(Visuals(visuals.streams, visuals.mask))
    written = generate(model, memory, torch.arange(3), 10).lists()

    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    plain = kind.from_pretrained(language_models[family])
    for prefix, own in zip(model.resampler(visuals.streams["features"], visuals.mask)[0], written, strict=True):
        tokens = ids[torch.tensor([[2, *own[:-1]]])]
        if is_t5:
            logits = plain(inputs_embeds=prefix[None], decoder_input_ids=tokens, use_cache=False).logits
        else:
            inputs = torch.cat([prefix[None], plain.get_input_embeddings()(tokens)], 1)
            logits = plain(inputs_embeds=inputs, use_cache=False).logits[:, 3:]
        assert (logits[0][:, ids[END:]].argmax(1) + END).tolist() == own
    assert len(set(map(tuple, written))) > 1 and spec.tied == (family == "gpt2")


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_beams_keep_their_own_cache(family):
    model = tiny_model("vlm", language=family).eval()
    memory = model.encode(random_visuals([4, 2, 3, 1]))
    found = [(clip, one) for clip, own in enumerate(search(model, memory, DecodeConfig(beam=5), 7, 5)) for one in own]
    state = model.start(memory, torch.tensor([clip for clip, _ in found]))
    uncached = model.score(memory, state, Sentences.pad([one.tokens for _, one in found])).sum(1)
    assert [one.score for _, one in found] == pytest.approx(uncached.tolist(), abs=1e-4) and len(found) == 20


@pytest.mark.parametrize("family", FAMILIES)
def test_attention_is_over_the_real_frames(family):
    model, visuals = tiny_model("vlm", language=family).eval(), random_visuals([4, 2, 3])
    memory = model.encode(visuals)
    weights = model.attention_by_token(memory, model.start(memory, CLIPS), SENTENCES)
    torch.testing.assert_close(weights.sum(2), torch.ones(SENTENCES.tokens.shape))
    assert torch.equal(weights > 0, visuals.mask[CLIPS, None].expand_as(weights))


@pytest.mark.parametrize("family", FAMILIES)
def test_lora_trains_its_adapters_alone_and_merges_into_plain_weights(family):
    model, plain = (tiny_model("vlm", language=family, seed=seed) for seed in (0, 1))
    before = scores(model)
    for part in model.parts().values():
        set_tuning(part, "lora", 2)
    assert {"lora_" in name for name, weight in model.named_parameters() if weight.requires_grad} == {True}
    torch.testing.assert_close(scores(model), before)
    scores(model).sum().backward()
    torch.optim.Adam(model.parameters(), 0.05).step()
    unmerged = {name: weight.clone() for name, weight in model.state_dict().items()}
    plain.load_state_dict(merged_weights(model))
    torch.testing.assert_close(model.state_dict(), unmerged, atol=0, rtol=0)
    after = scores(model)
    assert (after - before).abs().max() > 0.05
    torch.testing.assert_close(scores(plain), after, atol=1e-4, rtol=1e-4)
    load_merged_weights(model, plain.state_dict())
    torch.testing.assert_close(scores(model), after, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [*FAMILIES, "tiny", "timm"])
def test_recomputing_keeps_the_gradients_and_saves_activations(timm_encoder, name):
    if name in FAMILIES:
        model, run = tiny_model("vlm", language=name), scores
    else:
        model = FrameEncoder(TINY) if name == "tiny" else pretrained_encoder(timm_encoder)[0]
        frames = torch.randint(256, (4, 48, 48, 3), dtype=torch.uint8)

        def run(encoder):
            return encoder.train()(frames)["appearance"].square()

    def measured():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.numel()) or one, lambda one: one):
            loss = run(model).sum()
        return sum(kept), torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)

    whole, gradients = measured()
    recompute_activations(repeated_blocks(model))
    less, again = measured()
    torch.testing.assert_close(again, gradients)
    assert less < (1 if name == "tiny" else 0.6) * whole


def test_the_tokenizer_is_the_models_own(language_models):
    spec, stored, _ = load_language_model(language_models["gpt2"])
    ids = spec.target_ids()
    whole = PretrainedTokenizer(stored, "verbatim", ids)
    assert [ids[token] for token in whole.encode("a red square", 99)] == [*tokenizer().encode("a red square"), 1]
    for text in ("一只狗 runs.", "a </s> b <pad>"):
        assert whole.decode(tokens := whole.encode(text, 99)) == text and tokens.count(END) == 1
    few = PretrainedTokenizer(stored, "plain", [*spec.special, *tokenizer().encode("red")])
    assert few.encode("Red, square!", 9) == [4, UNKNOWN, END]


def test_a_model_that_cannot_write_is_refused(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=400, **sizes)).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    with pytest.raises(ReelcapError, match="choose one such as"):
        load_language_model(str(tmp_path))
    with pytest.raises(ReelcapError, match=r"cannot get language model nobody/nothing.*set model\.language"):
        load_language_model("nobody/nothing")


def test_what_a_tokenizer_cannot_spell_is_counted_in_characters():
    words = tokenizers.Tokenizer(tokenizers.models.Unigram([("<unk>", 0), ("▁", -1), ("▁dog", -1)], 0))
    words.pre_tokenizer, words.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer = PretrainedTokenizer(words.to_str().encode(), "unspaced", [0, 0, 0, 0, 1, 2])
    assert tokenizer.unknown_share(["一只狗在草地上跑"]) == 1
    assert tokenizer.unknown_share(["dog", "一只狗"]) == 0.5
