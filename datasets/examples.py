"""A task's examples in a shard folder: one for each clip, or for each pair of sentences or prompt."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from reelcap.base.task import Example, Task
from reelcap.base.text.tags import match_language
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.manifest import Shard
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.samples import Sample


class StoredExample(NamedTuple):
    example: Example
    address: tuple[Shard, int]  # of its clip's sample


def examples_of(clip: Clip | Sample, task: Task) -> list[Example]:
    """A clip's only example has the clip's id; several are ID#0, ID#1 and so on."""
    lang, source_lang, by_prompt = task
    answers: list[tuple[str, list[str]]] = []
    if source_lang:
        answers = [(pair[source_lang], [pair[lang]]) for pair in clip.pairs if pair.get(source_lang) and pair.get(lang)]
    elif by_prompt and lang in clip.prompts:
        rows = list(zip(clip.prompts[lang], clip.captions[lang], strict=True))
        answers = [(prompt, [text for own, text in rows if own == prompt]) for prompt in dict(rows)]
    elif clip.captions.get(lang):
        answers = [("", clip.captions[lang])]
    return [
        Example(clip.id if len(answers) == 1 else f"{clip.id}#{number}", *answer)
        for number, answer in enumerate(answers)
    ]


def stored_examples(shards: ShardFolder, split: str, task: Task) -> list[StoredExample]:
    """List a split's examples in stored order. The shards may spell the task's languages in another way."""
    clips = list(zip(shards.clips(split), shards.positions(split), strict=True))
    held = {name for clip, _ in clips for text in (clip.pairs if task.translates else [clip.captions]) for name in text}
    lang = match_language(task.lang, held) or task.lang
    source_lang = task.source_lang and (match_language(task.source_lang, held - {lang}) or task.source_lang)
    task = task._replace(lang=lang, source_lang=source_lang)
    return [StoredExample(example, address) for clip, address in clips for example in examples_of(clip, task)]


def validation_examples(shards: ShardFolder, task: Task) -> list[StoredExample]:
    return stored_examples(shards, "val", task) if "val" in shards.manifest.splits else []


def references_of(stored: Sequence[StoredExample]) -> dict[str, list[str]]:
    return {example.id: example.references for example, _ in stored}


def training_references(shards: ShardFolder, task: Task) -> Mapping[str, list[str]]:
    """Map each id that a batch can hold to its references. A clip that has no example has none."""
    clips = {clip.id: list[str]() for clip in shards.clips("train")}
    return clips | references_of(stored_examples(shards, "train", task))
