"""The error that every layer raises for a problem that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class ReelcapError(Exception):
    """A mistake in a file, path or setting. The message names it and gives the cause."""


def check_range(option: str, value: float | None, least: float, most: float | None = None) -> None:
    """Raise ReelcapError if an option is given and out of range."""
    if value is not None and not least <= value <= (value if most is None else most):
        allowed = f"at least {least}" if most is None else f"between {least} and {most}"
        raise ReelcapError(f"{option} is {allowed}, not {value}")


@contextmanager
def explained(problem: str, remedy: str) -> Iterator[None]:
    """Report a library's failure in one line. Hub clients, model builders and stores raise many kinds."""
    try:
        yield
    except ReelcapError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise ReelcapError(f"{problem}: {cause}; {remedy}") from None
