"""METEOR 1.5, through the Java program that pycocoevalcap ships."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from reelcap.base.text import primary_language
from reelcap.eval.metrics.jvm import Jvm, JvmFailure

METEOR_VERSION = "1.5"

# One collector thread, one compiler, and room for the paraphrase table from the start keep the use of CPU down.
_JAVA_OPTIONS = ("-Xmx2G", "-Xms768m", "-Xmn64m", "-XX:+UseSerialGC", "-XX:-TieredCompilation", "-XX:-UsePerfData")
_JAVA_LOCALE = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_METEOR_OPTIONS = ("-", "-", "-stdio", "-l", "en")
_SEPARATOR = "|||"


class MeteorUnavailable(Exception):
    """METEOR could not be computed. The message is one line that says why."""


def corpus_meteor(
    sentences: Sequence[str], references: Sequence[Sequence[str]], lang: str = "en", *, timeout: float = 180.0
) -> float:
    """METEOR, from 0 to 1, of tokenised sentences that each have a list of tokenised references.

    `timeout` is the most seconds to wait for any one answer. The first includes loading the paraphrase table.
    """
    try:
        with closing(Jvm([*meteor_command(lang), "-norm"], timeout, timeout)) as jvm:
            return ask_scores(jvm, sentences, references)[-1]
    except JvmFailure as failure:
        raise MeteorUnavailable(str(failure)) from failure


def can_score(lang: str) -> bool:
    with suppress(MeteorUnavailable):
        return bool(meteor_command(lang))
    return False


def meteor_command(lang: str) -> list[str]:
    if primary_language(lang) != "en":
        raise MeteorUnavailable(f"it is set up for English only, and the language is {lang}")
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailable("it needs Java, and there is no `java` on the PATH")
    return [java, *_JAVA_OPTIONS, *_JAVA_LOCALE, "-jar", str(find_jar()), *_METEOR_OPTIONS]


def ask_scores(jvm: Jvm, sentences: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Each sentence's score, and then the corpus's."""
    requests = [_request("SCORE", [*texts, sentence]) for sentence, texts in zip(sentences, references, strict=True)]
    statistics = jvm.ask(requests, len(requests))
    return [float(answer) for answer in jvm.ask([_request("EVAL", statistics)], len(statistics) + 1)]


def find_jar() -> Path:
    with suppress(metadata.PackageNotFoundError):
        package = metadata.distribution("pycocoevalcap")
        jar = Path(str(package.locate_file(f"pycocoevalcap/meteor/meteor-{METEOR_VERSION}.jar")))
        if jar.is_file():
            return jar.resolve()
    raise MeteorUnavailable(f"pycocoevalcap's meteor-{METEOR_VERSION}.jar is not installed")


def _request(verb: str, fields: Iterable[str]) -> str:
    # A separator or a line break inside a caption would be read as part of the protocol.
    return f" {_SEPARATOR} ".join([verb, *(" ".join(field.replace(_SEPARATOR, " ").split()) for field in fields)])
