"""The templates, filters and packaged files that all pages share."""

from functools import cache
from importlib import resources

import jinja2

from countwise.errors import plural


def template(name: str) -> jinja2.Template:
    """A page from ``templates``. Whatever is put into it is escaped."""
    return templates().get_template(name)


@cache
def templates() -> jinja2.Environment:
    """It keeps those that it has compiled."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("countwise.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,.0f}".format, "percent": _percent, "plural": plural}
    environment.globals["packaged"] = _packaged
    return environment


def _packaged(package: str, path: str) -> str:
    return (resources.files(package) / path).read_text(encoding="utf-8")


def _percent(share: float) -> str:
    """Round a share, but never to none or all.

    >>> [_percent(share) for share in (0, 0.001, 0.5, 0.999, 1)]
    ['0%', '<1%', '50%', '>99%', '100%']
    """
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"
