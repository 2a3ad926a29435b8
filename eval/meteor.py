"""METEOR 1.5, through the Java program that pycocoevalcap ships."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from reelcap.eval.tokenize import primary_language

METEOR_VERSION = "1.5"

_JAVA_OPTIONS = ("-Xmx2G", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_METEOR_OPTIONS = ("-", "-", "-stdio", "-l", "en", "-norm")
_SEPARATOR = "|||"


class MeteorUnavailable(Exception):
    """METEOR could not be computed. The message is one line that says why."""


def corpus_meteor(
    sentences: Sequence[str], references: Sequence[Sequence[str]], lang: str = "en", *, timeout: float = 180.0
) -> float:
    """METEOR, from 0 to 1, of tokenised sentences that each have a list of tokenised references.

    `timeout` is the most seconds to wait for any one answer. The first includes loading the paraphrase table.
    """
    if primary_language(lang) != "en":
        raise MeteorUnavailable(f"it is set up for English only, and the language is {lang}")
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailable("it needs Java, and there is no `java` on the PATH")

    command = [java, *_JAVA_OPTIONS, "-jar", str(_find_jar()), *_METEOR_OPTIONS]
    with tempfile.TemporaryDirectory(prefix="reelcap-meteor-") as folder:
        server = _Server(command, Path(folder), timeout)
        try:
            statistics = [
                server.ask("SCORE", [*clip_references, sentence])[0]
                for sentence, clip_references in zip(sentences, references, strict=True)
            ]
            # It answers with each sentence's score and then the corpus's.
            return float(server.ask("EVAL", statistics, lines=len(statistics) + 1)[-1])
        finally:
            server.close()


def _find_jar() -> Path:
    with suppress(metadata.PackageNotFoundError):
        package = metadata.distribution("pycocoevalcap")
        jar = Path(str(package.locate_file(f"pycocoevalcap/meteor/meteor-{METEOR_VERSION}.jar")))
        if jar.is_file():
            return jar.resolve()
    raise MeteorUnavailable(f"pycocoevalcap's meteor-{METEOR_VERSION}.jar is not installed")


class _Server:
    """A JVM that answers each request line with lines of numbers. Whatever it writes goes in `folder`."""

    def __init__(self, command: list[str], folder: Path, timeout: float) -> None:
        self._timeout = timeout
        self._timed_out = False
        self._log = folder / "stderr.txt"
        try:
            with self._log.open("wb") as log:
                # In its own process group it can be ended whole, even when `java` is a wrapper script.
                self._process = subprocess.Popen(
                    command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, process_group=0
                )
        except OSError as error:
            raise MeteorUnavailable(f"Java did not start: {error}") from error

    def ask(self, verb: str, fields: Sequence[str], lines: int = 1) -> list[str]:
        assert self._process.stdin and self._process.stdout
        # A separator or a line break inside a caption would be read as part of the protocol.
        safe_fields = (" ".join(field.replace(_SEPARATOR, " ").split()) for field in fields)
        request = f" {_SEPARATOR} ".join([verb, *safe_fields]) + "\n"
        # Killing the JVM closes its pipes, which ends a blocked write or read.
        watchdog = threading.Timer(self._timeout, self._expire)
        watchdog.start()
        try:
            with suppress(BrokenPipeError):  # The read below reports it.
                self._process.stdin.write(request.encode(errors="replace"))
                self._process.stdin.flush()
            return [self._check(self._process.stdout.readline()) for _ in range(lines)]
        finally:
            watchdog.cancel()

    def close(self) -> None:
        self._kill()
        # Leaving the block closes the pipes and reaps the process.
        with suppress(BrokenPipeError), self._process:
            pass

    def _check(self, line: bytes) -> str:
        answer = line.decode(errors="replace").strip()
        with suppress(ValueError):
            if line.endswith(b"\n") and [float(field) for field in answer.split()]:
                return answer
        if self._timed_out:
            raise MeteorUnavailable(f"Java gave no answer for {self._timeout:g} seconds")
        # The JVM prints some of its start-up errors on standard output.
        log = self._log.read_text(errors="replace").splitlines()
        complaints = [answer, *(entry for entry in log if not entry.startswith("Picked up "))]
        cause = next(filter(str.strip, complaints), "it stopped without a message")
        raise MeteorUnavailable(f"Java failed: {' '.join(cause.split())[:200]}")

    def _expire(self) -> None:
        self._timed_out = True
        self._kill()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # It has ended already.
            os.killpg(self._process.pid, signal.SIGKILL)
