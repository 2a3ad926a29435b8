"""Helpers that several test folders share."""

import subprocess
import sys
from itertools import product
from types import SimpleNamespace

import torch

from language_models import tiny_spec
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.models.batch import Sentences
from reelcap.models.captioner.inputs import SourceSentences, Visuals
from reelcap.models.captioner.policy import CaptionerPolicy
from reelcap.models.decoding import Vocabulary
from reelcap.models.decoding.beam import beam_search
from reelcap.models.decoding.sampling import greedy, unroll
from reelcap.models.pretrained.processor import LanguageVocabulary
from reelcap.models.registry import model_class, model_names
from reelcap.training.config.loading import load_recipe
from reelcap.training.engine.loader import BatchLoader
from reelcap.training.run.folder import prepare_folder
from reelcap.training.run.planning import plan_run
from reelcap.training.run.trainer import Trainer

CPU = torch.device("cpu")
# Overrides of a -tiny recipe for a run of seconds.
SHORT = {
    "precision": "fp32",
    "cluster.workers": 1,
    "cluster.device": "cpu",
    "detector.steps": 2,
    "detector.batch_clips": 5,
    "xe.steps": 6,
    "xe.batch_clips": 5,
    "xe.warmup": 2,
    "xe.validate_every": 3,
    "scst.steps": 4,
    "scst.batch_clips": 4,
    "scst.validate_every": 2,
}
WIDTHS = {"features": 9, "classes": 4}
# The smallest useful size of every registered model.
TINY_MODELS = {
    "cta": {"width": 16, "embedding_width": 12, "attention_width": 8},
    "dcrl": {"width": 16, "encoder_width": 8, "attention_width": 8},
    "nic": {"width": 16},
    "pooled": {"width": 16, "feature_dropout": 0},
    "vlm": {"width": 8, "tokens": 2, "language": "t5"},
    "xlsnet": {"width": 16, "heads": 2, "embedding_width": 12, "factor_width": 8, "tags": 5, "detector_width": 8},
}


# tests/models/hub and test_hub.py cover the one model that is no Captioner.
CAPTIONERS = [name for name in model_names() if name != "hub"]


def tiny_model(name="dcrl", words=9, seed=0, **settings):
    """Tokens 0 to 2 are banned, 3 ends a sentence, and `words` follow."""
    torch.manual_seed(seed)
    kind = model_class(name)
    config = kind.Config(name=name, **{"dropout": 0, **TINY_MODELS[name], **settings})
    marks = {"size": 4 + words, "start": 2, "end": 3, "banned": (0, 1, 2), "source_size": 11}
    language = tiny_spec(config.language, words) if name == "vlm" else None
    model = kind(config, LanguageVocabulary(**marks, language=language) if language else Vocabulary(**marks), WIDTHS)
    if language:  # its weights are left empty, for the published ones
        torch.manual_seed(seed)
        model.language.load_state_dict(type(model.language)(model.language.config).state_dict())
    if settings.get("shortcuts"):  # they start at zero, where they would hide any fault
        for weight in model.resampler.shortcuts.parameters():
            torch.nn.init.normal_(weight, std=0.3)
    if settings.get("text_encoder"):  # likewise
        for weight in (model.prior.vectors, model.prior.trust.weight):
            torch.nn.init.normal_(weight, std=0.3)
    return model


def random_visuals(lengths, seed=0):
    """Each clip comes with a sentence to translate, which a captioner ignores."""
    generator = torch.Generator().manual_seed(seed)
    shape = len(lengths), max(lengths)
    streams = {name: torch.randn(*shape, width, generator=generator) for name, width in WIDTHS.items()}
    clips = torch.arange(len(lengths))
    words = [torch.randint(4, 11, (1 + clip % 4,), generator=generator).tolist() for clip in clips]
    source = SourceSentences(Sentences.pad([[*sentence, 3] for sentence in words]), clips, clips)
    return Visuals(streams, torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], source)


def one_clip(visuals, clip):
    frames = int(visuals.mask[clip].sum())
    streams = {name: stream[clip : clip + 1, :frames] for name, stream in visuals.streams.items()}
    source = SourceSentences(
        Sentences.pad([visuals.source.sentences.lists()[clip]]), torch.tensor([0]), torch.tensor([0])
    )
    return Visuals(streams, visuals.mask[clip : clip + 1, :frames], source)


def search(model, memory, config, max_tokens, best=1):
    """Beam search for every clip of a captioner's memory."""
    rows = next(iter(memory.values()))
    return beam_search(model, memory, torch.arange(len(rows), device=rows.device), config, max_tokens, best)


@torch.no_grad()
def generate(model, memory, clips, max_tokens, sampler=greedy):
    return unroll(model, memory, model.start(memory, clips), clips, max_tokens, sampler)


class BarePolicy(CaptionerPolicy):
    """A tiny captioner that reads its inputs as they are. Its text is the numbers of its tokens."""

    device, encoder, uses_media = CPU, None, False

    def __init__(self, *arguments, **settings):
        torch.nn.Module.__init__(self)
        self.captioner = tiny_model(*arguments, **settings)
        self.processor = SimpleNamespace(
            decode=lambda tokens: " ".join(map(str, tokens)), has_ended=lambda tokens: tokens[-1] == 3
        )


def loader(shards, model, batch_clips, captions, stage="xe", seed=(0,), **options):
    return BatchLoader(
        shards=shards,
        processor=model.processor,
        stage=stage,
        batch_clips=batch_clips,
        captions=captions,
        seed=seed,
        **options,
    )


class InlineScorer:
    def __init__(self, reward):
        self.reward = reward

    def submit(self, *samples):
        return lambda: self.reward(*samples)


def by_length(captions, references, ids):
    """A reward that even an untrained model's samples differ in."""
    return list(map(len, captions))


def plan(data, out, overrides, recipe):
    return plan_run(load_recipe(recipe, SHORT, overrides), ShardFolder(data), out)


def prepare(data, out, overrides=None, recipe="dcrl-tiny"):
    run = plan(data, out, overrides, recipe)
    out.mkdir(exist_ok=True)
    prepare_folder(run, ShardFolder(data))
    return run


def train_here(data, out, overrides=None, watch=lambda event: None, device=CPU, recipe="dcrl-tiny"):
    """Run the loop in this process, with DeepSpeed and without Ray. Returns its events."""
    run, events = prepare(data, out, overrides, recipe), []
    scorer = InlineScorer(run.rewards())
    Trainer(run, device, scorer, lambda event: (events.append(event), watch(event))).train()
    return events


def as_arguments(overrides):
    return [f"{key}={value}" for key, value in overrides.items()]


def command(*arguments):
    return [sys.executable, "-m", "reelcap", *map(str, arguments)]


def run_command(*arguments, check=True, **options):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def logged_run(out):
    """The client of the MLflow store beside a run folder, and the only run that the folder has logged."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{out.parent / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("reelcap").experiment_id])
    (run,) = (run for run in runs if run.data.tags.get("reelcap.out") == str(out))
    return client, run


def history(out, metric):
    client, run = logged_run(out)
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, metric))


def all_sentences(words, max_tokens):
    """Everything that a tiny model can write: sentences that end, and those cut at the limit."""
    bodies = [list(body) for length in range(max_tokens + 1) for body in product(range(4, 4 + words), repeat=length)]
    return [[*body, 3][:max_tokens] for body in bodies]
