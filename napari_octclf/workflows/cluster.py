"""Runs independent pieces of a job on this computer's cores, or on an existing Dask cluster.

Pieces get everything that they need as arguments and never open the study file. Linear algebra runs
on one thread in both places, so that the results are the same.
"""

import pickle
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.parallel import as_they_finish, one_blas_thread
from napari_octclf.core.progress import SILENT, Progress

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

# Does one piece, given what all pieces share.
Work = Callable[[S, T, Progress], R]

_CONNECT_S = 10
# Long enough for a worker to be restarted.
_NO_WORKERS_S = 20
_POLL_S = 0.3


@dataclass(frozen=True)
class Runner:
    """Where pieces run. ``scheduler`` is a Dask scheduler's address, or ``None`` for here."""

    scheduler: str | None = None

    def map(
        self,
        work: Work[S, T, R],
        shared: S,
        items: Sequence[T],
        progress: Progress = SILENT,
        message: str = "",
        *,
        one_at_a_time: bool = False,
        on_result: Callable[[int, R], None] = lambda index, result: None,
    ) -> list[R]:
        """Return every piece's result, in order. ``on_result`` hears of each as it arrives.

        ``one_at_a_time`` is for pieces that already use all of this computer's cores.
        """
        if not items:
            return []
        progress.report(0, message)
        if self.scheduler is not None:
            arrivals = _on_cluster(self.scheduler, work, shared, items, progress, message)
        else:
            arrivals = _here(work, shared, items, progress, message, one_at_a_time)
        results: dict[int, R] = {}
        with closing(arrivals):
            for index, result in arrivals:
                results[index] = result
                on_result(index, result)
        return [results[index] for index in range(len(items))]


LOCAL = Runner()


def _here(
    work: Work[S, T, R],
    shared: S,
    items: Sequence[T],
    progress: Progress,
    message: str,
    one_at_a_time: bool,
) -> Generator[tuple[int, R], None, None]:
    done = [0.0] * len(items)

    def piece(index: int) -> R:
        def report(fraction: float, _: str) -> None:
            done[index] = fraction
            progress.report(sum(done) / len(done), message)

        own = Progress(report, progress.on_partial, progress.stop)
        own.check()
        return work(shared, items[index], own)

    order = range(len(items))
    in_turn = ((index, piece(index)) for index in order)
    arrivals = in_turn if one_at_a_time else as_they_finish(piece, order)
    with one_blas_thread(), closing(arrivals):
        for index, result in arrivals:
            yield index, result
            done[index] = 1
            progress.report(sum(done) / len(done), message)


def _remote(index: int, packed: bytes, shared: object) -> tuple[int, Any]:
    work, item = _unpack(packed)
    with one_blas_thread():
        return index, work(shared, item, SILENT)


def _unpack(packed: bytes) -> Any:
    """Unpack on the worker and not in the scheduler, so that a missing extension can be named."""
    try:
        return pickle.loads(packed)
    except ModuleNotFoundError as error:
        raise OctclfError(
            f"A worker of the cluster lacks the package {error.name}. Install it on every worker."
        ) from error


def _on_cluster(
    address: str,
    work: Work[S, T, R],
    shared: S,
    items: Sequence[T],
    progress: Progress,
    message: str,
) -> Generator[tuple[int, R], None, None]:
    from cloudpickle import dumps
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OctclfError(
            f"No Dask scheduler answers at {address}. Check the address, or leave out --scheduler "
            "to work on this computer."
        ) from error
    job = uuid.uuid4().hex
    with client:
        # Submitted and not scattered, so that the scheduler can supply it again if a worker dies.
        common = client.submit(partial(_unpack, dumps(shared)), key=f"shared-{job}")
        places = [worker for worker, threads in client.nthreads().items() for _ in range(threads)]
        futures, finished = [], SimpleQueue[Any]()
        for index, item in enumerate(items):
            # Dask would queue a few pieces behind each other on the worker that holds ``common``.
            place = [places[index % len(places)]] if index < 2 * len(places) else None
            futures.append(
                client.submit(
                    partial(_remote, index, dumps((work, item))),
                    common,
                    key=f"piece-{job}-{index}",
                    workers=place,
                    allow_other_workers=bool(place),
                )
            )
            futures[-1].add_done_callback(finished.put)
        count, staffed_at = 0, time.monotonic()
        while count < len(items):
            progress.report(count / len(items), message)
            try:
                future = finished.get(timeout=_POLL_S)
            except Empty:
                if client.nthreads():
                    staffed_at = time.monotonic()
                elif time.monotonic() - staffed_at > _NO_WORKERS_S:
                    raise OctclfError(
                        f"The Dask cluster at {address} has no workers. Start some with 'dask "
                        f"worker {address}', or leave out --scheduler to work on this computer."
                    ) from None
            else:
                count, staffed_at = count + 1, time.monotonic()
                yield future.result()
