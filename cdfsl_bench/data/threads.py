"""Work on many files at once, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_BATCH = 16
_MAX_THREADS = 16


def in_threads(work: Callable[[Item], Outcome], items: Sequence[Item]) -> Iterator[Outcome]:
    """`map`, with threads that run only a few batches ahead of the consumer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MAX_THREADS)
    pending: deque[Future[list[Outcome]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), _BATCH):
            pending.append(pool.submit(list, map(work, items[start : start + _BATCH])))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for batch in pending:
            yield from batch.result()
