"""What commands print: results to standard output, progress and notes to standard error."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from napari_octclf.core.progress import Progress

JsonFlag = Annotated[bool, Parameter(negative="", help="Print one JSON object and nothing else.")]


def print_json(result: object) -> None:
    print(json.dumps(result, allow_nan=False))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a progress that draws a bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False)
    columns = (text, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Bars(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bars:
        task = bars.add_task("", total=1.0)
        yield Progress(
            lambda done, message: bars.update(task, completed=done, description=message or None)
        )
