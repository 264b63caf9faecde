"""Errors that a user can cause and cure. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class GCBMError(ValueError):
    """A mistake in the user's input; the message names the cause and the remedy."""


class DataError(GCBMError):
    """The data can't be read, or can't be used as asked."""


class ConfigError(GCBMError):
    """An option is unknown, out of range or at odds with another."""


class PluginError(GCBMError):
    """A component is missing, broken or registered twice."""


class ModelFileError(GCBMError):
    """A saved model is missing, damaged or too new."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for an unknown name, with the nearest known one."""
    names = list(known)
    by_lower = {known_name.lower(): known_name for known_name in names}
    # Swapped letters are the commonest slip, and the one that difflib rates worst.
    nearest = [other for other in by_lower if sorted(other) == sorted(name.lower())]
    nearest = nearest or get_close_matches(name.lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} Choose from: {listing(names, 25) or 'none'}."


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items with commas, counting those past `most`."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
