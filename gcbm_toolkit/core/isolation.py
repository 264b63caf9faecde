"""Make a fit's result independent of the process that it runs in."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# torch's random state and thread count belong to the process, and a Dask worker may have many threads.
_LOCK = threading.RLock()


@contextmanager
def isolated(with_torch: bool) -> Iterator[None]:
    """Compute on one thread, since sums split over threads round differently, and restore torch's state after."""
    import scipy.linalg  # noqa: F401  Only libraries that are loaded already can be limited.
    from threadpoolctl import threadpool_limits

    with _LOCK, ExitStack() as exits:
        if with_torch:
            import torch

            exits.callback(torch.set_num_threads, torch.get_num_threads())
            exits.enter_context(torch.random.fork_rng(devices=[]))
            torch.set_num_threads(1)
        exits.enter_context(threadpool_limits(1))
        yield
