"""Ctrl-C and SIGTERM as a request to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Yield a function that says whether a signal has come. The first raises after the block, a second at once."""
    received: list[int] = []

    def record(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise _as_exception(number)

    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, record) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        raise _as_exception(received[0])


def _as_exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
