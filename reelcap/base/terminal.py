"""Progress on standard error: a live bar on a terminal, and an occasional line in a log."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_EVERY_SECONDS = 15


def make_console(quiet: bool = False) -> Console:
    """Return a console on standard error that prints captions and paths as they are, never as markup."""
    return Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Keep its progress bars and advice off the terminal, such as reports of weights that are left out on purpose."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class ProgressBar:
    def __init__(self, console: Console, title: str, total: int, done: int = 0, *, rate: bool = False) -> None:
        """`total` may be changed later. With `rate`, it shows how many are done in a second."""
        self.console, self.title, self.total, self.done, self._shows_rate = console, title, total, done, rate
        self._done_at_start, self._rate_origin = done, (time.monotonic(), done)
        self._logged_at = time.monotonic()
        columns = TextColumn(title, markup=False), BarColumn(24), TextColumn("{task.fields[status]}", markup=False)
        self._live = Progress(
            *columns, console=console, refresh_per_second=2, redirect_stdout=False, disable=not console.is_terminal
        )
        self._task = self._live.add_task(title, total=total, completed=done, status="")

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        if self.console.is_terminal:
            self._live.stop()

    def advance(self, count: int, detail: str = "") -> None:
        self.done += count
        now = time.monotonic()
        started, done_before = self._rate_origin
        # Neither start-up nor work that was already finished says anything about the rate.
        if self.done == self._done_at_start + count or (now - started < 0.5 and count > 1):
            self._rate_origin = started, done_before = now, self.done
        status = f"{self.done}/{self.total}  {detail}".rstrip()
        if done_before < self.done < self.total:
            each = (now - started) / (self.done - done_before)
            status += f"  {1 / each:.2f}/s" if self._shows_rate else ""
            status += f"  {timedelta(seconds=round(each * (self.total - self.done)))} left"
        self._live.update(self._task, total=self.total, completed=self.done, status=status)
        if not self.console.is_terminal and (self.done == self.total or now - self._logged_at > LOG_EVERY_SECONDS):
            self.console.print(f"{self.title} {status}")
            self._logged_at = now
