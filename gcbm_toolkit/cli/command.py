"""What every command shares: JSON or text on standard output, all else on standard error, and exit codes."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from gcbm_toolkit import registry
from gcbm_toolkit.errors import GCBMError

log = logging.getLogger("gcbm_toolkit")


class Result(NamedTuple):
    """Both forms of a command's output. Only the one that is asked for is made."""

    document: Callable[[], Any]
    text: Callable[[], str]


class _Messages(logging.Handler):
    """Writes each distinct message once."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if message not in self.said:
            self.said.add(message)
            click.echo(message, err=True)


@contextmanager
def _messages_on_stderr() -> Iterator[None]:
    handler, level = _Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


def command(name: str) -> Callable[[Callable[..., Result]], click.Command]:
    def decorate(function: Callable[..., Result]) -> click.Command:
        @wraps(function)
        def run(as_json: bool, debug: bool, plugins: tuple[str, ...], **options: Any) -> None:
            debug = debug or click.get_current_context().find_root().params.get("debug", False)
            try:
                with _messages_on_stderr():
                    for path in plugins:
                        registry.load_plugin_file(path)
                    result = function(**options)
                    output = json.dumps(result.document(), allow_nan=False) if as_json else result.text()
            except Exception as error:
                if debug or isinstance(error, click.ClickException | BrokenPipeError):
                    raise
                users = isinstance(error, GCBMError | OSError)
                click.echo(
                    f"Error: {error}" if users else f"Unexpected error: {error!r}. --debug shows where.", err=True
                )
                sys.exit(2 if users else 1)
            if output:
                # A Windows pipe may not be able to write every symbol.
                encoding = sys.stdout.encoding or "utf-8"
                click.echo(output.encode(encoding, "replace").decode(encoding))

        made = click.command(name)(run)
        plugin_file = click.Path(exists=True, dir_okay=False)
        made.params += [
            click.Option(
                ["--plugin", "plugins"],
                multiple=True,
                type=plugin_file,
                help="A Python file that registers components.",
            ),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."),
            click.Option(["--debug"], is_flag=True, help="Show a traceback on errors."),
        ]
        return made

    return decorate


def claim(path: Path | None, force: bool, *results: str) -> None:
    """Before any work, refuse to replace a file or, in a folder, any of the named results."""
    if path is None:
        return
    if path.exists() and path.is_dir() != bool(results):
        raise GCBMError(f"{path} is a {'folder' if path.is_dir() else 'file'}. Give another --out.")
    for target in [found for result in results for found in path.glob(result)] if results else [path]:
        if target.exists() and not force:
            raise GCBMError(f"{target} exists. Pass --force to replace it, or give another --out.")
    if not (parent := next(folder for folder in path.absolute().parents if folder.exists())).is_dir():
        raise GCBMError(f"Can't write {path}: {parent} is not a folder.")


def aligned(rows: list[list[str]]) -> str:
    """Rows as columns of plain text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
