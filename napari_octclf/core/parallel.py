"""Threads for kernels that release the GIL.

numba's own threading aborts the process when two threads enter it on a machine without libgomp, so
kernels are compiled with ``nogil`` and spread over a pool here.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from napari_octclf.core.progress import SILENT, Progress

T = TypeVar("T")
R = TypeVar("R")

# More threads than this gain little, as the kernels are bound by memory, and each holds a block.
THREADS = min(os.cpu_count() or 1, 8)


def blocks(length: int, size: int) -> list[slice]:
    """Cut ``range(length)`` into slices of at most ``size``."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def thread_map(
    function: Callable[[T], R], items: Sequence[T], progress: Progress = SILENT, message: str = ""
) -> list[R]:
    """Apply a function to every item on all cores, and return the results in order."""
    if len(items) <= 1:
        progress.check()
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(THREADS)
    try:
        results = []
        for result in pool.map(function, items):
            results.append(result)
            progress.report(len(results) / len(items), message)
        return results
    finally:
        pool.shutdown(cancel_futures=True)
