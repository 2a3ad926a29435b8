"""METEOR 1.5, through the Java program that pycocoevalcap ships."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from reelcap.base.text.tags import primary_language
from reelcap.eval.metrics.jvm import Jvm, JvmFailure

METEOR_VERSION = "1.5"
STARTUP_TIMEOUT = 180.0

# One collector thread, one compiler, and room for the paraphrase table from the start keep the use of CPU down.
_JAVA_OPTIONS = ("-Xmx2G", "-Xms768m", "-Xmn64m", "-XX:+UseSerialGC", "-XX:-TieredCompilation", "-XX:-UsePerfData")
_JAVA_LOCALE = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_METEOR_OPTIONS = ("-", "-", "-stdio", "-l", "en")
_SEPARATOR = "|||"


class MeteorUnavailable(Exception):
    """METEOR could not be computed. The message is one line that says why."""


class Meteor:
    """One JVM, which the first request starts and which is started again after a failure.

    `startup_timeout` is the most seconds to wait for its first answer, which includes loading the paraphrase table,
    and `timeout` for each later one. With `normalize`, it applies METEOR's own normalization to the sentences.
    """

    def __init__(self, lang: str, *, normalize: bool, startup_timeout: float, timeout: float) -> None:
        self._lang, self._option = lang, "-norm" if normalize else "-lower"
        self._timeouts = startup_timeout, timeout
        self.jvm: Jvm | None = None

    def score(self, sentences: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        """Return each sentence's score and then the corpus's, from 0 to 1. Raises MeteorUnavailable.

        With no sentences it starts the JVM, and does not wait for it to load.
        """
        requests = [_request("SCORE", [*texts, text]) for text, texts in zip(sentences, references, strict=True)]
        try:
            self.jvm = self.jvm or Jvm([*meteor_command(self._lang), self._option], *self._timeouts)
            if not requests:
                return []
            statistics = self.jvm.ask(requests, len(requests))
            return [float(answer) for answer in self.jvm.ask([_request("EVAL", statistics)], len(statistics) + 1)]
        except BaseException as error:
            self.close()  # the next request would read this one's answers
            if isinstance(error, JvmFailure):
                raise MeteorUnavailable(str(error)) from error
            raise

    def close(self) -> None:
        if self.jvm:
            self.jvm.close()
        self.jvm = None


def meteor_scores(
    sentences: Sequence[str], references: Sequence[Sequence[str]], lang: str = "en", *, timeout: float = STARTUP_TIMEOUT
) -> list[float]:
    """METEOR, from 0 to 1, of each tokenized sentence and then of the corpus. Raises MeteorUnavailable."""
    with closing(Meteor(lang, normalize=True, startup_timeout=timeout, timeout=timeout)) as meteor:
        return meteor.score(sentences, references)


def can_score(lang: str) -> bool:
    """Whether METEOR can score this language on this machine. No JVM is started."""
    with suppress(MeteorUnavailable):
        return bool(meteor_command(lang))
    return False


def meteor_command(lang: str) -> list[str]:
    """The command that starts METEOR. Raises MeteorUnavailable outside English, or without Java or the jar."""
    if primary_language(lang) != "en":
        raise MeteorUnavailable(f"it is set up for English only, and the language is {lang}")
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailable("it needs Java, and there is no `java` on the PATH")
    return [java, *_JAVA_OPTIONS, *_JAVA_LOCALE, "-jar", str(find_jar()), *_METEOR_OPTIONS]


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
