"""What the pages share."""

import jinja2

from reelcap import __version__


def is_report(head: bytes) -> bool:
    return b'<meta name="generator" content="reelcap' in head


def render(template: str, **values: object) -> bytes:
    """Fill in a template of this folder. Every value is escaped."""
    loader = jinja2.PackageLoader("reelcap.inference", "reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template(template).render(version=__version__, **values).encode(errors="replace")
