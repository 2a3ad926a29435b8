"""A Java program that answers lines of text with lines of numbers."""

import os
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress

# Its input closes when this process ends in any way, and it then kills its process group.
_GUARD = ("/bin/sh", "-c", "trap '' HUP; read line; kill -9 0")


class JvmFailure(Exception):
    """The JVM did not start, died or stalled. The message is one line."""


class Jvm:
    """`startup_timeout` is the most seconds to wait for the first answer, and `timeout` for each later one."""

    def __init__(self, command: Sequence[str], startup_timeout: float, timeout: float) -> None:
        self._timeout, self._later_timeout = startup_timeout, timeout
        pipe = subprocess.PIPE
        try:
            with ExitStack() as stack:
                self._log = stack.enter_context(tempfile.TemporaryFile())
                guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=pipe, process_group=0))
                # In the guard's process group it can be ended whole, even when `java` is a wrapper script.
                self._group = guard.pid
                self._process = stack.enter_context(
                    subprocess.Popen(
                        command,
                        bufsize=0,
                        cwd=tempfile.gettempdir(),
                        stdin=pipe,
                        stdout=pipe,
                        stderr=self._log,
                        process_group=self._group,
                    )
                )
                self._resources = stack.pop_all()
        except OSError as error:
            raise JvmFailure(f"Java did not start: {error}") from error

    @property
    def pid(self) -> int:
        return self._process.pid

    def ask(self, requests: Sequence[str], answer_count: int) -> list[str]:
        """Send all the lines without waiting for answers, but read meanwhile, so that neither pipe fills up.

        Raises JvmFailure if the program ends, stalls, or answers with anything but numbers.
        """
        assert self._process.stdin and self._process.stdout
        writer, reader = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(writer, False)
        unsent = memoryview("".join(f"{request}\n" for request in requests).encode(errors="replace"))
        answers: list[str] = []
        partial_line = b""
        with selectors.DefaultSelector() as selector:
            selector.register(writer, selectors.EVENT_WRITE)
            selector.register(reader, selectors.EVENT_READ)
            while len(answers) < answer_count:
                ready = [key.fd for key, _ in selector.select(self._timeout)]
                if not ready:
                    raise JvmFailure(f"Java gave no answer for {self._timeout:g} seconds")
                if writer in ready and not (unsent := _write_some(writer, unsent)):
                    selector.unregister(writer)
                if reader in ready:
                    if not (received := os.read(reader, 1 << 16)):
                        raise self._failure("")
                    *lines, partial_line = (partial_line + received).split(b"\n")
                    answers += map(self._check, lines)
                    self._timeout = self._later_timeout
        return answers

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # It has ended already.
            os.killpg(self._group, signal.SIGKILL)
        self._resources.close()

    def _check(self, line: bytes) -> str:
        """Return a line of numbers as text. Raises JvmFailure for any other line."""
        answer = line.decode(errors="replace").strip()
        with suppress(ValueError):
            if [float(field) for field in answer.split()]:
                return answer
        # The JVM prints some of its start-up errors on standard output.
        raise self._failure(answer)

    def _failure(self, output: str) -> JvmFailure:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").splitlines()
        complaints = [output, *(entry for entry in log if not entry.startswith("Picked up "))]
        cause = next(filter(str.strip, complaints), "it stopped without a message")
        return JvmFailure(f"Java failed: {' '.join(cause.split())[:200]}")


def _write_some(pipe: int, data: memoryview) -> memoryview:
    """Write what the pipe has room for, and return the rest."""
    try:
        return data[os.write(pipe, data) :]
    except BrokenPipeError:  # The next read reports it.
        return data[:0]
