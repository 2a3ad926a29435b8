"""The error that every layer raises for a problem that the user can fix."""


class ReelcapError(Exception):
    """A mistake in a file, path or setting. The message names it and gives the cause."""
