"""Templates, with every value escaped."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader

# XML has no way to write most control characters.
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("gcbm_toolkit.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )


def render(template: str, **values: Any) -> str:
    return _UNWRITABLE.sub(" ", _environment().get_template(template).render(**values))
