"""The scores that need a pretrained model: how well captions match their pictures, and how fluently they read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console

from reelcap.base.errors import ReelcapError
from reelcap.base.storage import Address, Location, locate
from reelcap.base.terminal import ProgressBar
from reelcap.base.text.scripts import scored_language
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.prefetch import DECODE_THREADS, prefetch
from reelcap.eval.metrics.clip_score import clip_score, mean_direction, ref_clip_score, self_retrieval
from reelcap.eval.scores import ClipScores
from reelcap.models.judges import CLIP_MODEL, FLUENCY_MODEL, FRAMES, english_only

if TYPE_CHECKING:
    from reelcap.models.judges.language import FluencyModel
    from reelcap.models.judges.matching import Matcher

LONGEST_SIDE = 1024
_AT_ONCE = 8  # clips
_TEXTS_AT_ONCE = 64


class JudgedScores:
    """Pictures are scored if `media` is given, and fluency if it is asked for or its model is named.

    It loads the models at once, so any mistake raises ReelcapError before captions are written for it.
    """

    def __init__(
        self,
        clips: Mapping[str, Clip],
        references: Mapping[str, Sequence[str]],
        lang: str,
        console: Console,
        *,
        media: Address | None,
        clip_model: str | None,
        fluency: bool,
        fluency_model: str | None,
    ) -> None:
        self._clips, self._references, self._lang, self._console = clips, references, lang, console
        self._folder, self._signature = None if media is None else locate(media), ""
        self._matcher: Matcher | None = None
        self._language_model: FluencyModel | None = None
        if clip_model and not self._folder:
            raise ReelcapError("--clip-model compares captions with pictures: give their folder as --media")
        if self._folder and not clip_model:
            clip_model = self._english_only(CLIP_MODEL, "--clip-model")
        if fluency and not fluency_model:
            fluency_model = self._english_only(FLUENCY_MODEL, "--fluency-model")
        if self._folder and clip_model:
            from reelcap.models.judges import matching

            _check_files(self._folder, list(clips.values()))
            self._matcher = matching.Matcher(clip_model)
            self._signature += f"|clip:{Path(clip_model).absolute().name}"
        if fluency_model:
            from reelcap.models.judges import language

            self._language_model = language.FluencyModel(fluency_model)
            self._signature += f"|fluency:{Path(fluency_model).absolute().name}"

    def score(self, scored: ClipScores, captions: Mapping[str, str]) -> ClipScores:
        """Return `scored` with the judges' scores. Raises MediaError for a file that cannot be decoded."""
        has_words, references = scored.columns["length"] > 0, [self._references[own] for own in captions]
        texts = [text if counts else "" for text, counts in zip(captions.values(), has_words, strict=True)]
        columns: dict[str, np.ndarray] = {}
        if self._matcher and self._folder:
            pictures = self._embed_clips(self._matcher, self._folder, [self._clips[own] for own in captions])
            written, wanted = self._embed_captions(self._matcher, texts, references)
            matches = clip_score(written, pictures, self._matcher.shift)
            columns = {"clip_score": 100 * matches, "ref_clip_score": 100 * ref_clip_score(matches, written, wanted)}
            columns["self_retrieval"] = self_retrieval(written, pictures)
        means: dict[str, Any] = {name: float(values.mean(dtype=float)) for name, values in columns.items()}
        if self._language_model:
            batches = self._batches("fluency", texts + [own[0] for own in references])
            own, theirs = np.split(np.concatenate(list(map(self._language_model.losses, batches))), 2)
            means["perplexity"] = math.exp(own[has_words].mean()) if has_words.any() else None
            means["reference_perplexity"] = math.exp(theirs.mean())
            columns["perplexity"] = np.where(has_words, np.exp(own), np.nan)
        scores = replace(scored.scores, signature=scored.scores.signature + self._signature, **means)
        return scored._replace(scores=scores, columns=scored.columns | columns)

    def _english_only(self, default: str, option: str) -> str:
        return english_only(default, option, scored_language(self._lang, chain(*self._references.values())))

    def _embed_clips(self, matcher: "Matcher", folder: Location, clips: Sequence[Clip]) -> np.ndarray:
        from reelcap.datasets.media.files import media_file
        from reelcap.datasets.media.loading import load_whole_frames

        def frames(part: tuple[str, float | None, float | None]) -> np.ndarray:
            with media_file(folder, part[0]) as file:
                return load_whole_frames(file, count=FRAMES, longest=LONGEST_SIDE, span=part[1:])

        parts: dict[tuple[str, float | None, float | None], int] = {}
        rows = [parts.setdefault((clip.media, clip.start, clip.end), len(parts)) for clip in clips]
        decoded, vectors = prefetch(frames, parts, threads=DECODE_THREADS, ahead=_AT_ONCE), []
        with ProgressBar(self._console, "pictures", len(parts)) as bar:
            while batch := list(islice(decoded, _AT_ONCE)):
                vectors.append(matcher.embed_clips(batch))
                bar.advance(len(batch))
        return np.concatenate(vectors)[rows]

    def _embed_captions(
        self, matcher: "Matcher", captions: Sequence[str], references: Sequence[Sequence[str]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the captions' vectors, and the mean direction of each one's references."""
        texts = list(dict.fromkeys([*captions, *(text for own in references for text in own)]))
        vectors = np.concatenate([matcher.embed_texts(batch) for batch in self._batches("texts", texts)])
        place = {text: at for at, text in enumerate(texts)}
        written = vectors[[place[caption] for caption in captions]]
        return written, np.stack([mean_direction(vectors[[place[text] for text in own]]) for own in references])

    def _batches(self, title: str, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        with ProgressBar(self._console, title, len(texts)) as bar:
            for at in range(0, len(texts), _TEXTS_AT_ONCE):
                yield (batch := texts[at : at + _TEXTS_AT_ONCE])
                bar.advance(len(batch))


def _check_files(folder: Location, clips: Sequence[Clip]) -> None:
    from reelcap.datasets.media.files import media_state

    names = list(dict.fromkeys(clip.media for clip in clips))
    states = prefetch(lambda name: media_state(folder, name), names, threads=DECODE_THREADS, ahead=DECODE_THREADS)
    if missing := [name for name, state in zip(names, states, strict=True) if state is None]:
        raise ReelcapError(
            f"{folder} lacks {len(missing)} of the {len(names)} scored files, such as {missing[0]}: check --media"
        )
