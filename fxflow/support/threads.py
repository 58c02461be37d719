"""Runs a stream of tasks that release the GIL on all CPUs, in constant memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from fxflow.support.parallel import get_cpu_count

T = TypeVar("T")
R = TypeVar("R")

MAX_DEFAULT_JOBS = 8  # more would wait for the GIL, each with a batch in memory

_get_blas_controller = cache(ThreadpoolController)  # its search for libraries takes milliseconds


def map_in_threads(
    function: Callable[[T], R], items: Iterable[T], jobs: int | None = None
) -> Generator[R, None, None]:
    """As `map`, but `jobs` threads (default: one per CPU) compute results ahead of the consumer.

    BLAS is limited to one thread meanwhile, since its own threads would compete with these.
    """
    remaining = iter(items)
    first_items = list(islice(remaining, 2))
    remaining = chain(first_items, remaining)
    if len(first_items) < 2 or (jobs := jobs or min(get_cpu_count(), MAX_DEFAULT_JOBS)) == 1:
        yield from map(function, remaining)
        return
    with _get_blas_controller().limit(limits=1), ThreadPoolExecutor(jobs) as pool:
        futures = (pool.submit(copy_context().run, function, item) for item in remaining)
        running = deque(islice(futures, jobs))
        while running:
            running.extend(islice(futures, 1))
            yield running.popleft().result()
