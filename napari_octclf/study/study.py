"""A study folder, open for reading and editing."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from psygnal import Signal

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import keep_as_source, overwriting
from napari_octclf.core.picture import EXCLUDE_COLOUR
from napari_octclf.core.records import Record
from napari_octclf.study.cache import ArrayCache, CacheLimit
from napari_octclf.study.database import (
    STUDY_FILE,
    DamagedStudyError,
    Preferences,
    Results,
    back_up,
    create_database,
    list_backups,
    open_database,
)
from napari_octclf.study.edit import Edit
from napari_octclf.study.locks import register_locks
from napari_octclf.study.records import Change, Source, TissueClass
from napari_octclf.study.state import State

# Seconds of editing between backups. Closing an edited study also makes one.
_BACKUP_EVERY_S = 600
# An empty file to double-click. The study file's own ending belongs to other programs too.
SHORTCUT_FILE = "Open this study.octstudy"
MODELS = "models"
# An empty file, while the demo still lacks patients.
UNFINISHED_DEMO = "simulated_data/unfinished"


def is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file()


class _KeptModel(Record):
    file: str | None = None


@dataclass(frozen=True)
class _Step:
    action: str
    changes: list[Change]

    def inverse(self) -> "_Step":
        return _Step(self.action, [change.inverse() for change in reversed(self.changes)])


class Study:
    """An open study. Every edit is on disk when its ``with`` block ends.

    ``changed`` is emitted with the new ``State``, on the thread that made the change.

    Attributes
    ----------
    reader
        Who is at work. New regions that name no reader become theirs.
    blind
        Whether they read blind, and so may remove nothing that could hold the work of others.
    backup_problem
        Why the last backup failed, if it did.
    """

    changed = Signal(object)

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).resolve()
        if not is_study(self.folder):
            if list_backups(self.folder):
                raise DamagedStudyError(
                    f"{folder} has lost its {STUDY_FILE}. Restore one of the study's backups."
                )
            raise OctclfError(
                f"{folder} is not a study: it has no {STUDY_FILE}. "
                "Choose a study's folder, or make a new study."
            )
        self.database = open_database(self.folder / STUDY_FILE)
        self.results = Results(self.database)
        self.preferences = Preferences(self.database)
        self.state = State()
        self.reader, self.blind = "", False
        self.backup_problem: str | None = None
        self._version: int | None = None
        self._undo: list[_Step] = []
        self._redo: list[_Step] = []
        self._backup_due = 0.0
        self._unsaved = False
        self._registered: frozenset[str] = frozenset()
        try:
            self.refresh()
            limit = self.preferences.get("cache", CacheLimit())
        except OctclfError:
            self.database.close()
            raise
        self.cache = ArrayCache(self.folder / "cache", limit=limit)

    @classmethod
    def create(cls, folder: Path | str) -> Self:
        """Open the study in a folder, making it first if there is none."""
        # Beside backups, a missing or empty study file is a loss, which a new one would hide.
        if not list_backups(Path(folder)):
            exclude = TissueClass(
                name="Exclude", colour=EXCLUDE_COLOUR, suspicious=False, exclude=True
            )
            create_database(Path(folder) / STUDY_FILE, exclude)
        with suppress(OSError):
            (Path(folder) / SHORTCUT_FILE).touch(exist_ok=False)
        return cls(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._unsaved:
            self._back_up()
        self.database.close()

    @contextmanager
    def keeping_model(self, name: str) -> Iterator[Path]:
        """Yield a path to write a model to, which is then there when the study is opened again."""
        with overwriting(self.folder / MODELS / name) as draft:
            yield draft
        self.preferences.set("model", _KeptModel(file=name))

    @property
    def model_file(self) -> Path | None:
        """The file of the model that was last kept."""
        path = self.folder / MODELS / (self.preferences.get("model", _KeptModel()).file or "")
        return path if path.is_file() else None

    def _back_up(self) -> None:
        try:
            back_up(self.database)
        except OctclfError as error:
            # The edit itself is stored, so this is no failure of it. The next edit tries again.
            problem = f"Your changes are saved, but the study has no new backup. {error}"
            if self.backup_problem is None:
                logging.getLogger(__name__).warning(problem)
            self.backup_problem = problem
        else:
            self.backup_problem = None
            self._backup_due, self._unsaved = time.monotonic() + _BACKUP_EVERY_S, False

    def _stored(self, changes: list[Change]) -> None:
        self.state, self._unsaved = self.state.after(changes), True
        if time.monotonic() >= self._backup_due:
            self._back_up()

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def read_only(self) -> bool:
        # SQLite keeps its journal beside the file, so it needs the folder as well.
        writable = all(os.access(path, os.W_OK) for path in (self.folder, self.database.path))
        return self.database.outdated or not writable

    def refresh(self) -> None:
        """Take in what another window or command has stored."""
        with self._announcing(), self.database.transaction(write=False):
            self._catch_up()

    @contextmanager
    def edit(self, action: str) -> Iterator[Edit]:
        """Make changes as one undoable step, all or none. Do slow work before the block."""
        with self._announcing(), self.database.lock:
            with self.database.transaction(write=True):
                self._catch_up()
                edit = Edit(self.state, self.database.last_id, self.reader, self.blind)
                yield edit
                changes = edit.changes()
                self.database.write(action, changes)
            if changes:
                self._stored(changes)
                self._undo.append(_Step(action, changes))
                self._redo.clear()

    @property
    def undo_action(self) -> str | None:
        """What ``undo`` would take back."""
        return self._undo[-1].action if self._undo else None

    @property
    def redo_action(self) -> str | None:
        return self._redo[-1].action if self._redo else None

    def forget_undo(self) -> None:
        """Start afresh, so that one reader cannot take back another's work."""
        self._undo.clear()
        self._redo.clear()

    def undo(self) -> None:
        self._reverse("Undo", self._undo, self._redo)

    def redo(self) -> None:
        self._reverse("Redo", self._redo, self._undo)

    def _reverse(self, verb: str, done: list[_Step], undone: list[_Step]) -> None:
        with self._announcing(), self.database.lock:
            if not done:
                return
            step = done[-1].inverse()
            with self.database.transaction(write=True):
                self._catch_up()
                if any(getattr(self.state, c.table).get(c.id) != c.before for c in step.changes):
                    done.pop()
                    raise OctclfError(
                        f"Cannot {verb.lower()} '{step.action}': another window has changed the "
                        "same item since. Change it by hand instead."
                    )
                self.database.write(f"{verb}: {step.action}", step.changes)
            self._stored(step.changes)
            done.pop()
            undone.append(step)

    def _catch_up(self) -> None:
        version = self.database.outside_version()
        if version != self._version:
            self.state = self.database.read_state()
            self._version = version

    @contextmanager
    def _announcing(self) -> Iterator[None]:
        before = self.state
        try:
            yield
        finally:
            if self.state is not before:
                if self.state.locked_scans != self._registered:
                    register_locks(self.database.path, self.state)
                    self._registered = self.state.locked_scans
                self.changed.emit(self.state)

    def refer_to(self, path: Path, fingerprint: str, signature: str) -> Source:
        """Return a reference that holds when the study moves, with or without the file."""
        path = path.resolve()
        if re.search("[\ud800-\udfff]", str(path)):
            raise OctclfError(
                f"The path {path} holds letters in another encoding than this computer's. "
                "Rename that file or folder."
            )
        keep_as_source(path)
        same_drive = path.anchor == self.folder.anchor
        relative = Path(os.path.relpath(path, self.folder)).as_posix() if same_drive else None
        return Source(
            absolute=str(path), relative=relative, fingerprint=fingerprint, signature=signature
        )

    def locate(self, source: Source) -> Path:
        """Return where a source file is now, or where it was if it is in neither known place."""
        if source.relative is not None and (self.folder / source.relative).exists():
            return (self.folder / source.relative).resolve()
        return Path(source.absolute)


def removed_sources(study: Study) -> list[Source]:
    """List the files of all scans that have ever been taken out of a study."""
    rows = study.database.run(
        "SELECT DISTINCT json_extract(before, '$.source') FROM history "
        "WHERE table_name = 'scans' AND after IS NULL"
    )
    with study.database.decoding():
        return [Source.model_validate_json(text) for (text,) in rows]


@dataclass(frozen=True)
class LabelChange:
    """One region's change. A class is ``None`` where the region was not there."""

    time: datetime
    author: str
    action: str
    region_id: int
    patient: str
    before: str | None
    after: str | None


def label_history(study: Study, most: int = 5000) -> list[LabelChange]:
    """List the latest changes to regions, newest first. Removed items keep their last names."""
    with study.database.decoding():
        return _label_changes(study, most)


def _label_changes(study: Study, most: int) -> list[LabelChange]:
    rows = study.database.run(
        "SELECT table_name, row_id, coalesce(after, before) FROM history "
        "WHERE table_name IN ('classes', 'patients', 'specimens', 'scans', 'slides') ORDER BY id"
    )
    last = {(table, id_): json.loads(record) for table, id_, record in rows}
    last["classes", study.state.exclude_class.id] = {"name": study.state.exclude_class.name}

    def class_name(class_id: int | None) -> str | None:
        return None if class_id is None else last["classes", class_id]["name"]

    def patient(scan_id: int | None, slide_id: int | None) -> str:
        item = last["slides", slide_id] if scan_id is None else last["scans", scan_id]
        return str(last["patients", last["specimens", item["specimen_id"]]["patient_id"]]["name"])

    changes = study.database.run(
        "SELECT time, author, action, row_id, "
        "json_extract(before, '$.class_id'), json_extract(after, '$.class_id'), "
        "json_extract(coalesce(after, before), '$.scan_id'), "
        "json_extract(coalesce(after, before), '$.slide_id') "
        "FROM history WHERE table_name = 'regions' ORDER BY id DESC LIMIT ?",
        most,
    )
    return [
        LabelChange(
            datetime.fromisoformat(time),
            *(author, action, id_, patient(scan, slide), class_name(old), class_name(new)),
        )
        for time, author, action, id_, old, new, scan, slide in changes
    ]
