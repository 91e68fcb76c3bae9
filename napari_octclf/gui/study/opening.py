"""Making, opening and closing a study, and looking after it: its history and its cache."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import TypeAdapter, ValidationError
from qtpy.QtCore import QObject, Qt, QTimer, Signal
from qtpy.QtWidgets import QDialog, QHBoxLayout, QVBoxLayout, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import overwriting
from napari_octclf.core.progress import Progress
from napari_octclf.gui import dialogs
from napari_octclf.gui.session import Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.widgets import Column, RecordForm, Table, button, column, label, row
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.study.cache import GIB
from napari_octclf.study.database import STUDY_FILE, DamagedStudyError, list_backups, restore
from napari_octclf.study.study import (
    SHORTCUT_FILE,
    UNFINISHED_DEMO,
    LabelChange,
    Study,
    is_study,
    label_history,
)

TITLE = "Label history"


def local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


class HistoryPage(Table[LabelChange]):
    """A click on a change goes to its region."""

    def __init__(self, selection: Selection, desk: JobDesk, pictures: PaneGroup) -> None:
        super().__init__(
            Column("When", lambda change: local_time(change.time), width=22),
            Column("Who", lambda change: change.author),
            Column("Patient", lambda change: change.patient),
            Column("What", lambda change: change.action, width=26),
            Column("Was", lambda change: change.before or ""),
            Column("Became", lambda change: change.after or "(deleted)"),
        )
        self._selection, self._desk = selection, desk
        self.chosen.connect(lambda change: pictures.go_to_region(change.region_id))
        selection.state_changed.connect(self._load)
        selection.study_changed.connect(lambda: self.set_rows(()))

    def showEvent(self, _: Any) -> None:
        self._load()

    def _load(self) -> None:
        if self.isVisible() and (study := self._selection.study) is not None:
            self._desk.run(
                "Reading the history", lambda _: label_history(study), self.set_rows, key=TITLE
            )


class CacheDialog(QDialog):
    def __init__(self, desk: JobDesk, study: Study) -> None:
        super().__init__(desk.window)
        self._desk, self._study = desk, study
        self.setWindowTitle("Cache")
        self.used = label("Measuring…", "heading")
        self.form = RecordForm(self._study.cache.limit)
        layout = QVBoxLayout(self)
        layout.addWidget(self.used)
        layout.addWidget(
            label(
                "The cache holds maps and features, so that they need not be worked out twice. "
                "Clearing it loses nothing that you entered. Past the limit, what was used "
                "longest ago goes first."
            )
        )
        layout.addWidget(self.form)
        clear = button("Clear", lambda: self._trim(0))
        layout.addWidget(row(clear, None, button("OK", self._keep, primary=True)))
        self._trim(None)

    def _trim(self, limit_bytes: float | None) -> None:
        cache = self._study.cache

        def work(_: Progress) -> int:
            cache.trim(limit_bytes)
            return cache.size_bytes()

        self._desk.run("Tidying the cache", work, self._show_size)

    def _show_size(self, size: int) -> None:
        text = f"{size / GIB:.1f} GB" if size >= GIB else f"{size / 2**20:.0f} MB"
        self.used.setText(f"The cache takes {text}." if size else "The cache is empty.")

    def _keep(self) -> None:
        if (limit := self.form.value()) != self._study.cache.limit:
            self._study.preferences.set("cache", limit)
            self._study.cache = replace(self._study.cache, limit=limit)
            self._trim(None)
        self.accept()


_KEPT = 8
_FOLDERS = TypeAdapter(list[Path])


def _path() -> Path:
    return platformdirs.user_config_path("octclf") / "recent.json"


def recent_studies() -> list[Path]:
    """List the folders, newest first. Some may be on a drive that is not connected."""
    try:
        return _FOLDERS.validate_json(_path().read_bytes())
    except (OSError, ValidationError):
        return []


def remember_study(folder: Path) -> None:
    folders = [folder, *(other for other in recent_studies() if other != folder)]
    with suppress(OctclfError), overwriting(_path()) as draft:
        draft.write_bytes(_FOLDERS.dump_json(folders[:_KEPT]))


REFRESH_MS = 2000


def _unused_folder() -> Path:
    home = platformdirs.user_documents_path()
    return next(f for n in count(1) if not (f := home / f"OCT study {n}").exists())


def _demo(progress: Progress, whole: bool, folder: Path | None = None) -> Path:
    from napari_octclf.simulation.demo import make_demo

    return make_demo(folder, progress, whole=whole)


class Opener(QObject):
    """``files_dropped`` passes on what was offered and is no study, once a study is open."""

    files_dropped = Signal(list)

    def __init__(self, selection: Selection, desk: JobDesk) -> None:
        super().__init__(desk.window)
        self._selection, self._desk = selection, desk
        self._selection.study_changed.connect(self._remember)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._refresh)
        self._timer.start(REFRESH_MS)

    def new(self) -> None:
        folder = dialogs.save_file(
            self._desk.window, "Name the new study's folder", _unused_folder()
        )
        if folder is not None:
            self._load("Making the study", lambda _: Study.create(folder))

    def choose(self) -> None:
        if (folder := dialogs.open_folder(self._desk.window, "Open a study's folder")) is not None:
            self.open(folder)

    def open(self, folder: Path) -> None:
        def offer_backups(error: Exception) -> None:
            if not (isinstance(error, DamagedStudyError) and list_backups(folder)):
                self._desk.report(error)
            elif dialogs.confirm(self._desk.window, str(error), "Restore a backup…"):
                self.restore(folder)

        if is_study(folder) and (folder / UNFINISHED_DEMO).exists():
            self.demo(partial(_demo, folder=folder))
        else:
            self._load("Opening the study", lambda _: Study(folder), on_error=offer_backups)

    def restore(self, folder: Path) -> None:
        """Ask which backup of a study to go back to, and open the study as it then was."""
        backups = {
            f"{number}.  {local_time(backup.time)}": backup
            for number, backup in enumerate(list_backups(folder), start=1)
        }
        if not backups:
            raise OctclfError("This study has no backup yet. They are made as you edit it.")
        question = "Go back to the study as it was at this time.\nIts present state is kept too."
        if (choice := dialogs.ask_choice(self._desk.window, question, [*backups])) is None:
            return

        def work(_: Progress) -> Study:
            restore(folder, backups[choice])
            return Study(folder)

        if self._desk.may_leave():
            self._selection.set_study(None)
            self._load("Restoring the backup", work)

    def demo(self, make: Callable[[Progress, bool], Path] = _demo) -> None:
        """Open the demo as soon as it has its first patients, and then wait for all of them."""

        def finish() -> None:
            title = "Adding the labelled patients"
            self._desk.run(title, lambda progress: make(progress, True), lambda _: self._refresh())

        self._load("Making the simulated demo", lambda step: Study(make(step, False)), finish)

    def close(self) -> None:
        if self._desk.may_leave():
            self._selection.set_study(None)

    def _load(
        self,
        title: str,
        work: Callable[[Progress], Study],
        then: Callable[[], None] | None = None,
        on_error: Callable[[Exception], None] | None = None,
    ) -> None:
        def show(study: Study) -> None:
            self._selection.set_study(study)
            if then is not None:
                then()

        self._selection.jobs.cancel_key("study")
        if self._desk.may_leave():
            self._desk.run(title, work, show, on_error=on_error, key="study")

    def take(self, paths: list[Path]) -> None:
        """Open a study that was dropped or named, or add other files to the open study."""
        first = paths[0]
        if first.name == STUDY_FILE or first.suffix == Path(SHORTCUT_FILE).suffix:
            first = first.parent
        if missing := [path for path in paths if not path.exists()]:
            self._desk.report(OctclfError(f"{missing[0]} does not exist. Check its name."))
        elif is_study(first):
            self.open(first)
        elif self._selection.study is not None:
            self.files_dropped.emit(paths)
        else:
            folder = _unused_folder()

            def add() -> None:
                self._desk.say(f"Made a new study in {folder}")
                self.files_dropped.emit(paths)

            self._load("Making the study", lambda _: Study.create(folder), add)

    def _remember(self) -> None:
        if self._selection.study is not None:
            remember_study(self._selection.study.folder)

    def _refresh(self) -> None:
        study = self._selection.study
        if study is not None and all(job.key != "refresh" for job in self._selection.jobs.running):
            self._desk.run(
                "Looking for changes",
                lambda _: study.refresh(),
                on_error=lambda error: self._desk.say(str(error)),
                key="refresh",
                quiet=True,
            )


class Welcome(QWidget):
    def __init__(self, opener: Opener) -> None:
        super().__init__()
        self.recent: Table[Path] = Table(
            Column("Recent studies", lambda folder: folder.name, width=28),
            Column("Kept in", lambda folder: str(folder.parent)),
        )
        self.recent.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.recent.setCursor(Qt.CursorShape.PointingHandCursor)
        self.recent.chosen.connect(opener.open)
        page = column(
            None,
            label("octclf", "title"),
            label(
                "Review OCT scans beside their H&E slides, mark what the slide shows, and learn "
                "how well OCT alone recognises it in patients it has never seen.\n"
            ),
            row(
                button("New study…", opener.new, primary=True),
                button("Open a study…", opener.choose, primary=True),
                button("Try the demo (simulated)", opener.demo, primary=True),
            ),
            label("You can also drop scans, a table that lists them, or a study here."),
            label("New here? Help > Tutorial takes you to a report in 15 minutes.\n"),
            self.recent,
            label("For research only, not for diagnosis. Nothing leaves this computer.", "hint"),
            None,
        )
        page.setFixedWidth(640)
        QHBoxLayout(self).addWidget(page)

    def list_recent(self) -> None:
        self.recent.set_rows(recent_studies())
        self.recent.setVisible(bool(self.recent.rows))
