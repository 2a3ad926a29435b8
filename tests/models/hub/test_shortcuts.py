"""Each shortcut beside transformers' plain path: the model's own processor, `forward` and `generate`."""

import numpy as np
import pytest
import torch
import transformers

from chat_models import FAMILIES
from reelcap.base.task import Example
from reelcap.inference.model_folder import Model
from reelcap.inference.prediction import inference_batch
from reelcap.models.batch import Completions, Sentences
from reelcap.models.decoding.beam import DecodeConfig
from reelcap.models.decoding.sampling import greedy, multinomial
from reelcap.models.hub.shared_decoder import SharedDecoder
from reelcap.models.hub.visual_tokens import with_visual_tokens
from reelcap.models.tuning import fuse_adapters, recompute_activations, set_tuning
from support import CPU

RNG = np.random.default_rng(0)
# Two videos and an image, of different shapes and lengths, each with its own prompt.
CLIPS = [
    {"frames": RNG.integers(256, size=shape, dtype=np.uint8), "milliseconds": np.array(length)}
    for shape, length in [((4, 40, 56, 3), 9000), ((1, 64, 48, 3), 1), ((4, 32, 32, 3), 130_000)]
]
EXAMPLES = [
    Example("a", "Describe this", ["A red circle.", "the square is moving left, then up and down", "blue"]),
    Example("b", "What is it? Answer in German.", ["Ein Kreis"]),
    Example("c", "Describe this", ["a green triangle moves right", "a yellow square"]),
]


@pytest.fixture(scope="module", params=[*FAMILIES, "qwen3_5"])
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, chat_model):
    return Model.load(chat_model(family), CPU, "fp32")


@pytest.fixture(scope="module")
def plain(family, chat_model):
    folder = chat_model(family)
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager")
    return network, transformers.AutoProcessor.from_pretrained(folder)


def plain_inputs(processor, clip, prompt, answer=None):
    frames, length = clip["frames"], int(clip["milliseconds"])
    if len(frames) > 1 and hasattr(processor, "video_processor"):
        times = [length * eighths // 8 for eighths in (1, 3, 5, 7)]
        metadata = {"total_num_frames": length, "fps": 1000, "duration": length / 1000, "frames_indices": times}
        media, options = [{"type": "video", "video": frames}], {"video_metadata": [metadata], "do_sample_frames": False}
    else:
        media = [{"type": "image", "image": frame} for frame in frames]
        options = {
            key: False for key in ("do_image_splitting", "crop_to_patches") if hasattr(processor.image_processor, key)
        }
    turns = [{"role": "user", "content": [*media, {"type": "text", "text": prompt}]}]
    if answer is not None:
        turns.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
    settings = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "processor_kwargs": options}
    return processor.apply_chat_template(turns, add_generation_prompt=answer is None, **settings)


def plain_log_probs(network, processor, clip, prompt, answer):
    """Of the answer and the token that ends it, which a newline may follow."""
    first = plain_inputs(processor, clip, prompt)["input_ids"].shape[1]
    inputs = plain_inputs(processor, clip, prompt, answer)
    tokens = inputs["input_ids"][0, first:]
    tokens = tokens[: tokens.tolist().index(network.generation_config.eos_token_id[0]) + 1]
    logits = network(**inputs, use_cache=False).logits[0, first - 1 :]
    return logits.log_softmax(1)[range(len(tokens)), tokens]


def test_only_the_model_with_recurrent_layers_takes_the_plain_path(model, family):
    assert isinstance(model.policy.path, SharedDecoder) == (family != "qwen3_5")


@pytest.mark.parametrize(("recompute", "trains_head"), [(False, False), (True, True)])
def test_log_probabilities_and_gradients(family, chat_model, plain, recompute, trains_head):
    model = Model.load(chat_model(family), CPU, "fp32")
    policy, batch = model.policy.requires_grad_(), inference_batch(model, CLIPS, EXAMPLES)
    policy.network.get_output_embeddings().requires_grad_(trains_head)
    trained = [name for name, weight in policy.network.named_parameters() if weight.requires_grad]
    if recompute:
        recompute_activations(policy.blocks())
    ours = policy.log_probs(policy.encode(batch.inputs), batch.references)
    rows = [(clip, one.prompt, text) for clip, one in zip(CLIPS, EXAMPLES, strict=True) for text in one.references]
    theirs = torch.nn.utils.rnn.pad_sequence([plain_log_probs(*plain, *row) for row in rows], batch_first=True)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)

    weights = torch.rand(ours.shape, generator=torch.Generator().manual_seed(0))
    gradients = [
        torch.autograd.grad((values * weights).sum(), list(map(network.get_parameter, trained)), materialize_grads=True)
        for values, network in ((ours, policy.network), (theirs, plain[0]))
    ]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=2e-3)
    assert sum(gradient.abs().max() > 1e-2 for gradient in gradients[1]) > len(gradients[1]) / 2


@torch.no_grad()
def test_grounding_compares_with_the_prompt_alone(model, plain):
    (network, processor), policy, batch = plain, model.policy, inference_batch(model, CLIPS, EXAMPLES)
    media, expected = {getattr(network.config, f"{kind}_token_id", None) for kind in ("image", "video")}, []
    for clip, example in zip(CLIPS, EXAMPLES, strict=True):
        prompt = [
            one for one in plain_inputs(processor, clip, example.prompt).input_ids[0].tolist() if one not in media
        ]
        for text in example.references:
            answer = model.processor.chat.answer_ids(text)
            logits = network(input_ids=torch.tensor([prompt + answer]), use_cache=False).logits[0, len(prompt) - 1 :]
            blind = logits.log_softmax(1)[range(len(answer)), answer].sum()
            seeing = plain_log_probs(network, processor, clip, example.prompt, text).sum()
            expected.append(torch.tanh((seeing - blind) / len(answer) ** 0.5 / 4))
    encoded = policy.encode(batch.inputs)
    found = policy.grounding(
        batch.inputs, encoded, batch.references, policy.log_probs(encoded, batch.references).sum(1)
    )
    torch.testing.assert_close(found, torch.stack(expected), atol=2e-4, rtol=1e-3)
    assert found.abs().max() > 0.01 and found.equal(policy.grounding(batch.inputs, encoded, batch.references, None))


@torch.no_grad()
def test_greedy_captions(model, plain):
    (network, processor), batch = plain, inference_batch(model, CLIPS, EXAMPLES)
    ours = model.policy.generate(model.policy.encode(batch.inputs), torch.arange(3), 24, greedy).sentences.lists()
    for tokens, clip, example in zip(ours, CLIPS, EXAMPLES, strict=True):
        inputs = plain_inputs(processor, clip, example.prompt)
        written = network.generate(**inputs, do_sample=False, repetition_penalty=1.0, max_new_tokens=24)
        theirs = written[0, inputs["input_ids"].shape[1] :].tolist()
        assert tokens[: len(theirs)] == theirs and tokens[len(theirs) :] in ([], [model.processor.chat.end])
    assert ours[0] != ours[2]  # so the picture matters


@torch.no_grad()
def test_beams_and_samples_have_the_scores_of_the_loss(model):
    policy, examples, seen = model.policy, torch.tensor([2, 0, 0, 1, 0]), torch.zeros(5, 20)
    encoded = policy.encode(inference_batch(model, CLIPS, EXAMPLES).inputs)

    def sampler(log_probs, rows, time):
        """Rows end at different times, some by a token that is not the usual one."""
        tokens = multinomial(log_probs, rows, time).where(rows * 4 + 1 != time, policy.other_stops[0])
        seen[rows, time] = log_probs.gather(1, tokens[:, None])[:, 0]
        return tokens

    torch.manual_seed(0)
    samples = policy.generate(encoded, examples, 20, sampler)
    scores = policy.log_probs(encoded, samples)
    torch.testing.assert_close(scores, seen[:, : scores.shape[1]], atol=2e-4, rtol=1e-4)
    assert samples.sentences.lengths[0] == 3 and scores[0, 2] == 0

    found = policy.beam_search(encoded, torch.arange(3), DecodeConfig(beam=3), 6, 3)
    rows = [(example, one) for example, own in enumerate(found) for one in own]
    beams = Completions(Sentences.pad([one.tokens for _, one in rows]), torch.tensor([at for at, _ in rows]))
    assert policy.log_probs(encoded, beams).sum(1).tolist() == pytest.approx([one.score for _, one in rows], abs=1e-3)


@torch.no_grad()
def test_stored_visual_tokens_stand_in_for_frames(model):
    chat, policy = model.processor.chat, model.policy
    stored = [
        with_visual_tokens(policy.network, chat.media_inputs(clip["frames"], int(clip["milliseconds"])))
        for clip in CLIPS
    ]
    assert not any(name.startswith("pixel") for clip in stored for name in clip)
    arrays = [{name: value.numpy() for name, value in clip.items()} for clip in stored]
    batches = (inference_batch(model, clips, EXAMPLES) for clips in (CLIPS, arrays))
    torch.testing.assert_close(*(policy.log_probs(policy.encode(one.inputs), one.references) for one in batches))


def test_special_tokens_in_a_prompt_or_a_caption_are_text(model):
    text, chat = "say <image> <|image_pad|> <|im_end|> <end_of_utterance> now", model.processor.chat
    usual, odd = (inference_batch(model, CLIPS[:1], [Example("a", one, [one])]) for one in ("say", text))

    def special(batch):
        return [
            token for token in batch.inputs[0]["input_ids"][0].tolist() if token in chat.tokenizer.added_tokens_decoder
        ]

    assert special(odd) == special(usual) and text in chat.tokenizer.decode(odd.inputs[0]["input_ids"][0])
    assert chat.decode(odd.references.sentences.lists()[0]) == text


def test_fused_adapters_equal_pefts():
    torch.manual_seed(0)
    network, values, found = torch.nn.Sequential(torch.nn.Linear(6, 5)), torch.randn(2, 3, 6, requires_grad=True), []
    set_tuning(network, "lora", 2)
    torch.nn.init.normal_(network[0].lora_B.default.weight)
    trained = [values, *(weight for weight in network.parameters() if weight.requires_grad)]
    for _ in range(2):
        found.append((output := network(values), torch.autograd.grad(output.square().sum(), trained)))
        fuse_adapters(network)
    torch.testing.assert_close(*found)
