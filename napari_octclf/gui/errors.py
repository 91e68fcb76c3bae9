"""Where every failure in the window ends: a plain dialog, and a log of the unexpected ones."""

import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from qtpy.QtWidgets import QWidget

from napari_octclf import __version__
from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.gui import dialogs
from napari_octclf.study.database import now

_MUTED_S = 3.0
_muted_until: dict[str, float] = {}


def log_path() -> Path:
    return platformdirs.user_log_path("octclf") / "errors.log"


def anonymous_trace(error: BaseException) -> str:
    """Say where in the code an error arose.

    Messages are left out, and folders too, since either can hold the name of a patient.
    """
    lines = [type(error).__qualname__]
    lines += [
        f"  {Path(frame.filename).name}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    if error.__cause__ is not None:
        lines.append(f"caused by {anonymous_trace(error.__cause__)}")
    return "\n".join(lines)


def report_unexpected(parent: QWidget | None, error: BaseException) -> None:
    """Log an error that is a fault in the program, and tell the user what it means for them."""
    path, trace = log_path(), anonymous_trace(error)
    # A fault in painting or hovering comes again as soon as its dialog closes, or while it is open.
    if time.monotonic() < _muted_until.get(trace, 0):
        return
    _muted_until[trace] = math.inf
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as log:
            log.write(f"{now()} napari-octclf {__version__}\n{trace}\n\n")
    dialogs.tell(
        parent,
        f"That did not work, because of a fault in octclf ({type(error).__name__}). Everything "
        "that you entered before is saved.\n\nIf it happens again, send this file to whoever "
        f"looks after octclf. It names no patient.\n{path}",
    )
    _muted_until[trace] = time.monotonic() + _MUTED_S


def report(parent: QWidget | None, error: BaseException) -> None:
    """Show any error in the way that suits it."""
    if isinstance(error, OctclfError):
        dialogs.tell(parent, str(error))
    elif isinstance(error, MemoryError):
        dialogs.tell(parent, "The computer ran out of memory. Close other programs and try again.")
    elif not isinstance(error, Cancelled):
        report_unexpected(parent, error)


@contextmanager
def reporting(parent: QWidget | None) -> Iterator[None]:
    """Turn a failure of the block into a dialog."""
    try:
        yield
    except Exception as error:  # noqa: BLE001  Qt's event loop is above: nobody else can catch it.
        report(parent, error)


def guarded(parent: QWidget | None, action: Callable[[], object]) -> Callable[..., None]:
    """Return a slot that ignores the signal's arguments and shows a failure as a dialog."""

    def slot(*_: object) -> None:
        with reporting(parent):
            action()

    return slot
