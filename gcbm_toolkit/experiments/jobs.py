"""Self-contained jobs, each with one atomic result, run here or on a Dask cluster."""

import atexit
import gc
import inspect
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gcbm_toolkit import registry
from gcbm_toolkit.core.bundle import Bundle
from gcbm_toolkit.core.config import Config
from gcbm_toolkit.core.hashing import fingerprint
from gcbm_toolkit.core.isolation import isolated
from gcbm_toolkit.errors import ConfigError


@dataclass(frozen=True, eq=False)
class Job:
    """`function(*shared, *arguments())`. The key digests everything that the result depends on.

    `shared` is large and common to many jobs, so a cluster gets it once. `arguments` is called only when the
    job is sent off, so that the inputs of waiting jobs stay on disk.
    """

    key: str
    function: Callable[..., Bundle]
    shared: tuple
    arguments: Callable[[], tuple]
    needs_torch: bool = False


@dataclass
class Runner:
    """Runs jobs and keeps their results in `folder`, where a later run finds them. Use it in a `with`."""

    jobs: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    folder: Path | None = None
    progress: bool = False
    # The most folds whose networks one job trains as a batched model.
    stack: int = 1
    # How many jobs had to be run.
    ran: int = 0
    failures: dict[str, Exception] = field(default_factory=dict)
    _exits: ExitStack = field(default_factory=ExitStack)
    _client: Any = None

    def __enter__(self) -> "Runner":
        if self.folder is None:
            self.folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="gcbm-")))
        if self.scheduler:
            self._client = self._exits.enter_context(_connect(self.scheduler))
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def workers(self) -> int:
        from joblib import cpu_count

        return self.jobs or cpu_count()

    def _path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{key}.job"

    def finished(self, key: str) -> bool:
        from zipfile import is_zipfile

        return is_zipfile(self._path(key))

    def result(self, key: str) -> Bundle:
        if key in self.failures:
            raise self.failures[key]
        return Bundle.load(self._path(key))

    def run(self, jobs: list[Job], title: str, keep_going: bool = False) -> None:
        """Run those not yet finished. A failure is raised or, with `keep_going`, kept for `result` to raise."""
        waiting = list({job.key: job for job in jobs if not self.finished(job.key)}.values())
        if not waiting:
            return
        outcomes = self._on_cluster(waiting) if self._client else self._here(waiting)
        with progress_bar(title, len(waiting), self.progress) as advance:
            for key, outcome in outcomes:
                if isinstance(outcome, Bundle):
                    outcome.save(self._path(key))
                    self.ran += 1
                elif keep_going:
                    self.failures[key] = outcome
                else:
                    raise outcome
                advance(1)

    def _here(self, jobs: list[Job]) -> Iterator[tuple[str, Bundle | Exception]]:
        from joblib import Parallel, delayed

        plugins = registry.local_components()
        calls = (delayed(_work)(j.key, j.function, plugins, j.needs_torch, *j.shared, *j.arguments()) for j in jobs)
        workers = self.workers if len(jobs) > 1 else 1
        # joblib replaces a worker whose memory has grown, which loses nothing, and warns of it.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield from Parallel(workers, return_as="generator_unordered", batch_size=1, initializer=_start_worker)(calls)

    def _on_cluster(self, jobs: list[Job]) -> Iterator[tuple[str, Bundle | Exception]]:
        import cloudpickle
        from distributed import as_completed

        plugins, client = registry.local_components(), self._client
        with warnings.catch_warnings():
            # The scheduler holds the data, unlike scattered data, so that it outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            distinct = {id(part): part for job in jobs for part in job.shared}
            sent = {
                name: client.submit(cloudpickle.loads, cloudpickle.dumps(part), pure=False)
                for name, part in distinct.items()
            }
            futures = [
                client.submit(
                    _work_packed,
                    cloudpickle.dumps((job.key, job.function, plugins, job.needs_torch, job.arguments())),
                    *(sent[id(part)] for part in job.shared),
                    pure=False,
                )
                for job in jobs
            ]
        for future in as_completed(futures, loop=client.loop):
            yield future.result()


def _start_worker() -> None:
    """Spare a worker of our own the search for cycles among torch's million objects, on import and on exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _work_packed(packed: bytes, *shared: Any) -> tuple[str, Bundle | Exception]:
    import cloudpickle

    key, function, plugins, needs_torch, arguments = cloudpickle.loads(packed)
    return _work(key, function, plugins, needs_torch, *shared, *arguments)


def _work(
    key: str, function: Callable[..., Bundle], plugins: dict, needs_torch: bool, *arguments: Any
) -> tuple[str, Bundle | Exception]:
    registry.adopt(plugins)
    try:
        # Standard output belongs to the result, whatever a plugin prints.
        with isolated(needs_torch), redirect_stdout(sys.stderr):
            return key, function(*arguments)
    except Exception as error:
        import traceback

        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        return key, error


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise ConfigError('--scheduler needs Dask. In the checkout, run: pip install ".[dask]"') from error
    try:
        get_address_host_port(address)  # A client given a malformed address hangs while it closes.
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Can't reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client


@cache
def _package_digest() -> str:
    package = Path(registry.__file__).parent
    return fingerprint(*(file.read_bytes() for file in sorted(package.rglob("*.py"))))


def code_digest(config: Config, kinds: tuple[str, ...]) -> str:
    """A digest of the package's source and of the plugins of these kinds that a config uses."""
    sources: list[object] = [_package_digest()]
    for kind, name in config.components():
        entry = registry.REGISTRIES[kind]
        if kind in kinds and name not in entry.builtin:
            for member in vars(entry.get(name)).values():
                if inspect.isfunction(member):
                    file = Path(member.__code__.co_filename)
                    sources.append(file.read_bytes() if file.is_file() else member.__code__.co_code)
    return fingerprint(*sources)


@contextmanager
def progress_bar(title: str, total: int | None, wanted: bool) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda steps: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as progress:
        bar = progress.add_task(title, total=total)
        yield lambda steps: progress.advance(bar, steps)
