"""The pseudo-corpus route: a copy of a shard folder whose captions a machine has translated."""

from contextlib import suppress
from functools import partial
from typing import ClassVar, Literal

from pydantic import BaseModel, ValidationError

from reelcap.api.shards import ShardSummary, summarise, verify_shards
from reelcap.base.errors import ReelcapError
from reelcap.base.files import Document, exclusive, write_file
from reelcap.base.storage import Address, Location, locate
from reelcap.base.storage.folders import SHARDS, TRANSLATED_SHARDS
from reelcap.base.terminal import ProgressBar, make_console
from reelcap.base.text import canonical_lang, language_tag, match_language
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.text.translated import source_sentences, write_translated
from reelcap.inference.pivot.translators import open_translator, translator_identity, translator_kind

CHUNK_SENTENCES = 256
CACHE = "translations"


class TranslationPlan(Document):
    """What a folder is being translated from, and by what. Only the same plan may write to it again."""

    FILE: ClassVar[str] = TRANSLATED_SHARDS.document
    KIND: ClassVar[str] = "translated shard folder"

    source_fingerprint: str
    translator: str  # where it was at first; the identity is what counts
    translator_identity: str
    source_lang: str
    lang: str


class Chunk(BaseModel):
    format_version: Literal[1] = 1
    translations: dict[str, str]


def translate_shards(
    shards: Address,
    *,
    translator: Address,
    lang: str | None,
    out: Address,
    source_lang: str = "en",
    workers: int | None = None,
    quiet: bool = False,
) -> ShardSummary:
    """Copy shards to `out`, giving the train and val clips translated captions in `lang`. Calling it again resumes.

    Captions that those clips had in `lang` are replaced in the copy. Test clips are copied as they are. `lang` may be
    None for a reelcap model, which knows its language.
    """
    source, out = ShardFolder(locate(shards)), locate(out)
    source_lang = match_language(source_lang, source.manifest.tokenizers) or canonical_lang(source_lang)
    if workers is not None and workers < 1:
        raise ReelcapError(f"--workers is at least 1, not {workers}")
    if f"{out.resolve()}/".startswith(f"{source.path.resolve()}/"):
        raise ReelcapError(f"{source.path} is only read: choose an --out outside it")
    sentences = source_sentences(source, source_lang)
    for split in source.manifest.splits:
        source.check_sizes(split)
    # Workers have another current directory.
    name = str(translator if translator_kind(translator) == "hub" else locate(translator).absolute())
    plan = TranslationPlan(
        source_fingerprint=source.manifest.fingerprint(),
        translator=name,
        translator_identity=translator_identity(name),
        source_lang=source_lang,
        lang=_as_stored(open_translator(name, source_lang, None).lang if lang is None else lang, source, out),
    )
    with exclusive(out):
        _check_folder(out, plan)
        with suppress(ReelcapError):  # unfinished or damaged
            return verify_shards(out)
        translations = _translate(sentences, plan, out, workers, quiet)
        with ProgressBar(make_console(quiet), "clips", sum(source.manifest.counts().values())) as bar:
            return summarise(write_translated(source, out, translations, source_lang, plan.lang, bar.advance))


def _as_stored(lang: str, source: ShardFolder, out: Location) -> str:
    """Return the language's tag, or the spelling that an unfinished copy or the shards already have for it."""
    begun = [TranslationPlan.load(out).lang] if TRANSLATED_SHARDS.recognises(out) else []
    tag = canonical_lang(lang)
    return next((name for name in (*begun, *source.manifest.tokenizers) if language_tag(name) == tag), tag)


def _check_folder(out: Location, plan: TranslationPlan) -> None:
    """Refuse if translating would overwrite something else, or mix two translators' work."""
    TRANSLATED_SHARDS.check_output(out)
    if SHARDS.recognises(out):
        raise ReelcapError(f"{out} already holds {SHARDS.document}, of shards that were built: choose another --out")
    if TRANSLATED_SHARDS.recognises(out):
        before = TranslationPlan.load(out)
        causes = {
            "source_fingerprint": "from other shards",
            "source_lang": f"with --source-lang {before.source_lang}",
            "lang": f"with --lang {before.lang}",
            "translator_identity": f"by {'another version of ' * (before.translator == plan.translator)}"
            + before.translator,
        }
        if changed := [cause for field, cause in causes.items() if getattr(before, field) != getattr(plan, field)]:
            raise ReelcapError(f"{out} was translated {' and '.join(changed)}: choose another --out, or delete it")


def _translate(
    sentences: list[str], plan: TranslationPlan, out: Location, workers: int | None, quiet: bool
) -> dict[str, str]:
    """Read the cached chunks, and translate and cache the others."""
    translations: dict[str, str] = {}
    missing: dict[int, list[str]] = {}
    for number, start in enumerate(range(0, len(sentences), CHUNK_SENTENCES)):
        chunk = sentences[start : start + CHUNK_SENTENCES]
        if list(cached := _read_chunk(out, number)) == chunk:
            translations |= cached
        else:
            missing[number] = chunk
    if not missing:
        return translations
    bar = ProgressBar(make_console(quiet), "sentences", len(sentences), done=len(translations))

    def finished(number: int, written: list[str]) -> None:
        # Claimed only now, so that a translator that fails at once may be changed.
        if not (out / TranslationPlan.FILE).exists():
            plan.save(out)
        found = dict(zip(missing[number], written, strict=True))
        _write_chunk(out, number, found)
        translations.update(found)
        bar.advance(len(found))

    load = partial(open_translator, plan.translator, plan.source_lang, plan.lang)
    if translator_kind(plan.translator) == "ready":
        ready = dict(zip(sentences, load().translate(sentences), strict=True))
        for number, chunk in missing.items():
            finished(number, [ready[sentence] for sentence in chunk])
    else:
        from reelcap.cluster.fanout import fan_out

        load()  # finds mistakes, and downloads, before Ray starts
        with bar:
            fan_out(lambda: load().translate, missing, workers, finished)
    return translations


def _chunk_file(out: Location, number: int) -> Location:
    return out / CACHE / f"{number:05d}.json"


def _read_chunk(out: Location, number: int) -> dict[str, str]:
    try:
        return Chunk.model_validate_json(_chunk_file(out, number).read_bytes()).translations
    except (FileNotFoundError, ValidationError):
        return {}


def _write_chunk(out: Location, number: int, translations: dict[str, str]) -> None:
    write_file(_chunk_file(out, number), Chunk(translations=translations).model_dump_json(indent=1).encode())
