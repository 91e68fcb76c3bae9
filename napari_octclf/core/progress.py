"""Progress reports and cancellation, through one plain object that long work is handed."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from napari_octclf.core.errors import Cancelled

T = TypeVar("T")


def _ignore(*_: object) -> None:
    return None


@dataclass(frozen=True)
class Progress:
    """Carries progress out of a job and a Cancel into it. The callbacks run on the job's threads.

    Parameters
    ----------
    on_report
        Called with the fraction of the whole job that is done, and what it is doing.
    on_partial
        Called with results worth showing early, such as a loss value or a half-painted overlay.
    stop
        Set it, and the job raises ``Cancelled`` at its next report.
    """

    on_report: Callable[[float, str], None] = _ignore
    on_partial: Callable[[object], None] = _ignore
    stop: threading.Event = field(default_factory=threading.Event)
    _start: float = 0.0
    _span: float = 1.0

    def check(self) -> None:
        """Raise ``Cancelled`` if the user has asked to stop."""
        if self.stop.is_set():
            raise Cancelled

    def report(self, fraction: float, message: str = "") -> None:
        """Say how much of this part is done. An empty message leaves the last one standing."""
        self.check()
        self.on_report(self._start + self._span * fraction, message)

    def part(self, start: float, end: float) -> "Progress":
        """Return the progress of a step that takes this part from ``start`` to ``end``."""
        return replace(
            self, _start=self._start + self._span * start, _span=self._span * (end - start)
        )

    def quiet(self) -> "Progress":
        """Return a progress that can be cancelled and reports nothing."""
        return replace(self, on_report=_ignore)

    def steps(self, items: Sequence[T], message: str = "") -> Iterator[tuple[T, "Progress"]]:
        """Yield each item with the progress of its equal share."""
        for index, item in enumerate(items):
            self.report(index / len(items), message)
            yield item, self.part(index / len(items), (index + 1) / len(items))


SILENT = Progress()
