"""The ``octclf`` command. Its modules import heavy libraries only inside their functions."""

import io
import sys
import warnings

from cyclopts import App

from napari_octclf import __version__
from napari_octclf.cli import (
    explore,
    learning,
    predict,
    results,
    scans,
    slides,
    study,
    window,
)
from napari_octclf.core.errors import OctclfError, remedy_for

app = App(
    name="octclf",
    help="Review, label and classify OCT scans. With no command, opens the window.",
    version=__version__,
    result_action="return_none",
)
app.default(window.open_window)
for _module in (
    window,
    scans,
    learning,
    predict,
    results,
    explore,
    slides,
    study,
):
    for _command in _module.COMMANDS:
        app.command(_command)


def main(arguments: list[str] | None = None) -> None:
    """Run one command. A failure prints one message and exits with status 1."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a pipe or a file a code page that lacks a patient's accents.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # pydicom remarks on every odd tag, beside the one message that a damaged file gets here.
    warnings.filterwarnings("ignore", module="pydicom")
    try:
        app(arguments)
    except OctclfError as error:
        # Only SamePersonError has this, and its module is too slow to import for every failure.
        options = getattr(error, "options", None)
        step = f"\nAnswer with: octclf patients STUDY {options}" if options else ""
        sys.exit(f"Error: {error}{step}")
    except OSError as error:
        if error.filename is None:
            raise
        remedy = remedy_for(error) or "Check that path."
        sys.exit(f"Error: Could not use {error.filename}: {error.strerror}. {remedy}")
