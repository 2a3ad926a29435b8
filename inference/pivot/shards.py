"""The pseudo-corpus route: a copy of a shard folder whose captions a machine has translated."""

from contextlib import suppress
from functools import partial
from typing import ClassVar, Literal

from pydantic import BaseModel

from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, exclusive, load_if_intact, write_file
from reelcap.base.storage import Address, Location, locate
from reelcap.base.storage.folders import SHARDS, TRANSLATED_SHARDS
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.base.text.tags import canonical_lang, language_tag, match_language
from reelcap.datasets.shards.manifest import Manifest
from reelcap.datasets.shards.pipeline import FanOut
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.text.translated import source_sentences, write_translated
from reelcap.inference.pivot.translators import open_translator, translator_identity, translator_kind

CHUNK_SENTENCES = 256


class TranslationPlan(Document):
    """What a folder is being translated from, and by what. Only the same plan may write to it again."""

    FILE: ClassVar[str] = TRANSLATED_SHARDS.document
    KIND: ClassVar[str] = "translated shard folder"

    source_fingerprint: str
    translator: str  # where it was at first; the identity is what counts
    translator_identity: str
    source_lang: str
    lang: str


class CachedChunk(BaseModel):
    format_version: Literal[1] = 1
    translations: dict[str, str]


def plan_translation(
    source: ShardFolder, out: Location, translator: Address, source_lang: str, lang: str | None
) -> TranslationPlan:
    """Resolve the translator and the languages. Raises if `out` is inside the source, or the source is cut short."""
    if f"{out.resolve()}/".startswith(f"{source.path.resolve()}/"):
        raise ReelcapError(f"{source.path} is only read: choose an --out outside it")
    for split in source.manifest.splits:
        source.check_sizes(split)
    source_lang = match_language(source_lang, source.manifest.tokenizers) or canonical_lang(source_lang)
    # Workers have another current directory.
    name = str(translator if translator_kind(translator) == "hub" else locate(translator).absolute())
    tag = canonical_lang(open_translator(name, source_lang, None).lang if lang is None else lang)
    # An unfinished copy, or the source, may have its own spelling of the language.
    unfinished = [TranslationPlan.load(out).lang] if TRANSLATED_SHARDS.recognises(out) else []
    spellings = (*unfinished, *source.manifest.tokenizers)
    return TranslationPlan(
        source_fingerprint=source.manifest.fingerprint(),
        translator=name,
        translator_identity=translator_identity(name),
        source_lang=source_lang,
        lang=next((spelling for spelling in spellings if language_tag(spelling) == tag), tag),
    )


def translate_folder(
    source: ShardFolder, out: Location, plan: TranslationPlan, fan_out: FanOut, *, quiet: bool
) -> Manifest:
    """Write, resume or repair the translated copy. Raises if `out` holds anything but this plan's work."""
    sentences = source_sentences(source, plan.source_lang)
    with exclusive(out):
        _check_output(out, plan)
        with suppress(ReelcapError):  # unfinished or damaged
            (copy := ShardFolder(out)).verify()
            return copy.manifest
        translations = _translate(sentences, plan, out, fan_out, quiet)
        with ProgressBar(make_console(quiet), "clips", sum(source.manifest.counts().values())) as bar:
            return write_translated(source, out, translations, plan.source_lang, plan.lang, bar.advance)


def _check_output(out: Location, plan: TranslationPlan) -> None:
    """Raise if translating would overwrite something else, or mix two translators' work."""
    TRANSLATED_SHARDS.check_output(out)
    if SHARDS.recognises(out):
        raise ReelcapError(f"{out} already holds {SHARDS.document}, of shards that were built: choose another --out")
    if TRANSLATED_SHARDS.recognises(out):
        before = TranslationPlan.load(out)
        version = "another version of " if before.translator == plan.translator else ""
        causes = {
            "source_fingerprint": "from other shards",
            "source_lang": f"with --source-lang {before.source_lang}",
            "lang": f"with --lang {before.lang}",
            "translator_identity": f"by {version}{before.translator}",
        }
        if changed := [cause for field, cause in causes.items() if getattr(before, field) != getattr(plan, field)]:
            raise ReelcapError(f"{out} was translated {' and '.join(changed)}: choose another --out, or delete it")


def _translate(
    sentences: list[str], plan: TranslationPlan, out: Location, fan_out: FanOut, quiet: bool
) -> dict[str, str]:
    """Read the cached chunks, and translate and cache the others."""
    translations: dict[str, str] = {}
    missing: dict[int, list[str]] = {}
    for number, start in enumerate(range(0, len(sentences), CHUNK_SENTENCES)):
        chunk = sentences[start : start + CHUNK_SENTENCES]
        if (cached := load_if_intact(CachedChunk, _chunk_file(out, number))) and list(cached.translations) == chunk:
            translations |= cached.translations
        else:
            missing[number] = chunk
    if not missing:
        return translations
    bar = ProgressBar(make_console(quiet), "sentences", len(sentences), done=len(translations))

    def save_chunk(number: int, targets: list[str]) -> None:
        if not (out / TranslationPlan.FILE).exists():
            plan.save(out)  # only now, so that a translator that fails at once may be changed
        chunk = CachedChunk(translations=dict(zip(missing[number], targets, strict=True)))
        write_file(_chunk_file(out, number), chunk.model_dump_json(indent=1).encode())
        translations.update(chunk.translations)
        bar.advance(len(targets))

    load = partial(open_translator, plan.translator, plan.source_lang, plan.lang)
    if translator_kind(plan.translator) == "ready":
        ready = dict(zip(sentences, load().translate(sentences), strict=True))
        for number, chunk in missing.items():
            save_chunk(number, [ready[sentence] for sentence in chunk])
    else:
        load()  # finds mistakes, and downloads, before any worker starts
        with bar:
            fan_out(lambda: load().translate, missing, save_chunk)
    return translations


def _chunk_file(out: Location, number: int) -> Location:
    return out / "translations" / f"{number:05d}.json"
