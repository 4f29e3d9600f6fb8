"""Work on many files at once, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_BATCH = 16
_MAX_THREADS = 16


def in_threads(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """`map`, with threads that run only a few batches ahead of the consumer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MAX_THREADS)
    pending: deque[Future[list[Outcome]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        remaining = iter(items)
        while some := list(islice(remaining, _BATCH)):
            pending.append(pool.submit(list, map(work, some)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for batch in pending:
            yield from batch.result()
