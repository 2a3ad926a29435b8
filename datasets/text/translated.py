"""Copying a shard folder, with its training and validation captions translated."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice

from reelcap.base.errors import ReelcapError
from reelcap.base.files import has_sha256, sha256_of, write_file
from reelcap.base.storage import Location
from reelcap.base.text.normalisation import normalise
from reelcap.datasets.clips import Clip
from reelcap.datasets.shards.manifest import Manifest, Shard, tokenizer_file
from reelcap.datasets.shards.reader import ShardFolder
from reelcap.datasets.shards.writer import write_shard
from reelcap.datasets.text.vocabularies import train_tokenizers

# A machine's translations must never become test references.
TRANSLATED_SPLITS = ("train", "val")


def source_sentences(source: ShardFolder, lang: str) -> list[str]:
    """The distinct sentences to translate, shortest first, so that neighbours batch well."""
    if lang not in (languages := source.manifest.tokenizers):
        remedy = f"set --source-lang to {' or '.join(languages)}" if languages else "build it with some"
        raise ReelcapError(f"{source.path} has no training captions in {lang}: {remedy}")
    splits = source.manifest.splits.keys() & TRANSLATED_SPLITS
    sentences = {text for split in splits for clip in source.clips(split) for text in clip.captions.get(lang, ())}
    return sorted(sentences, key=lambda text: (len(text), text))


def translated_clip(clip: Clip, translations: Mapping[str, str], source_lang: str, lang: str) -> Clip:
    """All that the clip had in `lang` is replaced. A translation without words is left out.

    A translation keeps its source's prompt, untranslated.
    """
    kept = {at: text for at, text in enumerate(clip.captions.get(source_lang, ())) if normalise(translations[text])}
    sources = list(kept.values())
    prompts = {tag: texts for tag, texts in clip.prompts.items() if tag != lang}
    if source_lang in clip.prompts and any(asked := [clip.prompts[source_lang][at] for at in kept]):
        prompts[lang] = asked
    captions = {tag: texts for tag, texts in clip.captions.items() if tag != lang}
    if sources:
        captions[lang] = [translations[text] for text in sources]
    others = ({tag: text for tag, text in pair.items() if tag != lang} for pair in clip.pairs)
    pairs = [pair for pair in others if len(pair) > 1]
    pairs += [{source_lang: text, lang: translations[text]} for text in sources]
    return replace(clip, captions=captions, pairs=pairs, prompts=prompts)


def write_translated(
    source: ShardFolder,
    out: Location,
    translations: Mapping[str, str],
    source_lang: str,
    lang: str,
    advance: Callable[[int], None],
) -> Manifest:
    """Write the shards, the tokenizers and the encoders' weights, and the manifest last."""
    (out / Manifest.FILE).unlink(missing_ok=True)
    clips = {
        split: [translated_clip(clip, translations, source_lang, lang) for clip in source.clips(split)]
        for split in source.manifest.splits.keys() & TRANSLATED_SPLITS
    }
    training = [replace(clip, captions={lang: clip.captions[lang]}) for clip in clips["train"] if lang in clip.captions]
    if not training:
        raise ReelcapError("every translation of the training captions is empty: choose another --translator and --out")
    train_tokenizers(training, None)[lang].save(out / tokenizer_file(lang))
    kept = {tag: digest for tag, digest in source.manifest.tokenizers.items() if tag != lang}
    _copy(source, out, {tokenizer_file(tag): digest for tag, digest in kept.items()})
    _copy(source, out, source.manifest.visual.weight_files())
    splits: dict[str, list[Shard]] = {split: [] for split in source.manifest.splits}
    for split, shards in source.manifest.splits.items():
        remaining = iter(clips.get(split, ()))
        for shard in shards:
            if split in clips:
                held = enumerate(islice(remaining, shard.count))
                written = write_shard(out, shard.name, ((clip, source.members(shard, at)) for at, clip in held))
                _copy(source, out, shard.preview_files())
                splits[split].append(written.model_copy(update={"previews_sha256": shard.previews_sha256}))
            else:
                _copy(source, out, shard.files())
                splits[split].append(shard)
            advance(shard.count)
    tokenizers = dict(sorted((kept | {lang: sha256_of(out / tokenizer_file(lang))}).items()))
    # The rows were counted when the source was built, and are listed there.
    manifest = source.manifest.model_copy(update={"splits": splits, "tokenizers": tokenizers, "rows": None})
    manifest.save(out)
    return manifest


def _copy(source: ShardFolder, out: Location, files: Mapping[str, str]) -> None:
    for name, digest in files.items():
        if not has_sha256(source.path / name, digest):
            raise ReelcapError(f"{source.path}: missing, cut or altered: {name}; run the command that made it again")
        write_file(out / name, (source.path / name).read_bytes())
