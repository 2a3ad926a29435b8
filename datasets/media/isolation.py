"""Decoding in child processes, so that a file which hangs or crashes a decoder costs only itself."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from reelcap.base.errors import ReelcapError

STALL_SECONDS = 60
Result = TypeVar("Result")

_idle: list[tuple[subprocess.Popen[bytes], Connection]] = []
os.register_at_fork(after_in_child=_idle.clear)
_stall_seconds = _parent = 0  # set only in a child


class DecoderDied(Exception):
    """Its text says how."""


def isolated(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a module's function in a child process, which is kept for the next call. Threads may call this together.

    Raises what the function does, or DecoderDied if it crashes or does not call `keep_alive` for STALL_SECONDS.
    """
    process, pipe = _take_child()
    try:
        pipe.send(STALL_SECONDS)
        pipe.send((function, arguments))
        result, error = pipe.recv()
    except (EOFError, ConnectionError):
        pipe.close()
        if (status := process.wait()) == -signal.SIGALRM:
            raise DecoderDied(f"the decoder hung for {STALL_SECONDS} s") from None
        raise DecoderDied(f"the decoder crashed ({signal.strsignal(-status) if status < 0 else status})") from None
    _idle.append((process, pipe))
    if error:
        raise error
    return result


def keep_alive() -> None:
    """Show that decoding is moving on. Outside a child this does nothing."""
    if _stall_seconds:
        signal.alarm(_stall_seconds)  # with no handler, it ends even a process that is stuck in C
        if os.getppid() != _parent:
            os._exit(1)


def _take_child() -> tuple[subprocess.Popen[bytes], Connection]:
    with suppress(IndexError):
        while (child := _idle.pop())[0].poll() is not None:
            child[1].close()
        return child
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve({theirs.fileno()})"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        )
    try:
        ours.recv()
    except EOFError:
        raise ReelcapError(f"cannot start a decoder: {sys.executable} ended with status {process.wait()}") from None
    return process, ours


def _serve(descriptor: int) -> None:
    global _stall_seconds, _parent
    for number in (signal.SIGINT, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    pipe, _parent = Connection(descriptor), os.getppid()
    with suppress(EOFError, ConnectionError):
        pipe.send(None)
        while True:
            _stall_seconds = pipe.recv()
            function, arguments = pipe.recv()
            keep_alive()
            try:
                answer: Any = function(*arguments), None
            except Exception as error:
                answer = None, error
            signal.alarm(0)
            pipe.send(answer)
