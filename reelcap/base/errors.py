"""The error that every layer raises for a problem that the user can fix."""


class ReelcapError(Exception):
    """A mistake in a file, path or setting. The message names it and gives the cause."""


def check_range(option: str, value: float | None, least: float, most: float | None = None) -> None:
    """Raise ReelcapError if an option is given and out of range."""
    if value is not None and not least <= value <= (value if most is None else most):
        allowed = f"at least {least}" if most is None else f"between {least} and {most}"
        raise ReelcapError(f"{option} is {allowed}, not {value}")
