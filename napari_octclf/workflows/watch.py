"""Watching a folder, to import, paint and rank each scan that a scanner has finished writing."""

import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.geometry import Corrections
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import ScanDescription, ScanKind
from napari_octclf.importing.add import Batch, add_batch, check_batch
from napari_octclf.importing.folders import is_series
from napari_octclf.importing.manifest import Entry
from napari_octclf.importing.store import CheckedScan
from napari_octclf.io.fingerprint import size_and_time
from napari_octclf.io.formats.registry import (
    files_of,
    folder_format,
    is_scan_file,
    is_stray,
    open_stored,
)
from napari_octclf.io.lazy import Packed
from napari_octclf.io.scans import AS_THE_FILE_SAYS, read_scan
from napari_octclf.methods.model import Model
from napari_octclf.methods.profile import KIND_NAMES
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.cases import regions_of
from napari_octclf.study.edit import name_key
from napari_octclf.study.sources import SourceError, check_source, scan_cache
from napari_octclf.study.study import Study, is_study, removed_sources
from napari_octclf.workflows.predict import (
    LOCKED,
    Finding,
    failure_text,
    stored_findings,
    update_findings,
)

POLL_S = 0.25
# How long a scan must lie unchanged. A folder's files are closed one by one, so it gets longer.
_FILE_STILL_S, _FOLDER_STILL_S = 1.0, 5.0
# No lock shows a writer on another computer, so a scan that may be only a part waits out a pause.
_DOUBTFUL_STILL_S = 20.0


@dataclass(frozen=True)
class Arrival:
    """What became of one scan: its finding, or the ``problem`` that kept it from having one."""

    path: Path
    finding: Finding | None = None
    problem: str = ""

    @property
    def patient(self) -> str:
        return self.path.parent.name

    @property
    def text(self) -> str:
        return self.finding.text if self.finding else f"Not judged. {self.problem}"


def check_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise OctclfError(f"{folder} is not a folder. Name the one that scans arrive in.")


@dataclass
class _Sighting:
    """A scan's sizes and times, which have stayed the same ``since`` then.

    It is read meanwhile, into ``batch``, and added only once it has lain still for ``still_s``.
    """

    marks: object
    since: float
    still_s: float
    batch: Batch | None = None
    done: bool = False


@dataclass
class FolderWatch:
    """A scan's patient is its folder's name, and ``description`` holds for every scan.

    What has been done is read from the study, so a new watch takes up where any other stopped.
    """

    study: Study
    folder: Path
    description: ScanDescription = AS_THE_FILE_SAYS
    clock: Callable[[], float] = time.monotonic
    _seen: dict[Path, _Sighting] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_folder(self.folder)
        self.folder = self.folder.resolve()

    def look(self, model: Model, progress: Progress = SILENT) -> Iterator[Arrival]:
        """Deal with the scans that are finished now. One that failed waits until it changes."""
        for path in [*self._scans(self.folder, model.profile.kind is ScanKind.VOLUME)]:
            progress.check()
            marks, seen = _marks(path), self._seen.get(path)
            if seen is None or seen.marks != marks:
                still_s = _FOLDER_STILL_S if path.is_dir() else _FILE_STILL_S
                self._seen[path] = _Sighting(marks, self.clock(), still_s)
                continue
            if marks is None or seen.done:
                continue
            try:
                arrival = self._take(path, seen, model, progress)
            except _StillWritingError:
                continue
            except Cancelled:
                raise
            except Exception as error:  # noqa: BLE001  No file may stop the watch.
                if not self._is_still(seen):
                    continue
                arrival = Arrival(path, problem=failure_text(path.name, error))
            seen.done, seen.batch = True, None
            if arrival is not None:
                yield arrival

    def _scans(self, folder: Path, volumes: bool) -> Iterator[Path]:
        # A folder may go away at any moment, as when a network drive drops.
        children = []
        with suppress(OSError):
            children = sorted(child for child in folder.iterdir() if not is_stray(child))
        for child in children:
            with suppress(OSError, OctclfError):
                if child in self._seen or (child.is_file() and is_scan_file(child)):
                    yield child
                elif child.is_dir() and not (child.is_symlink() or is_study(child)):
                    # The first level names patients, so only a folder below it holds slices.
                    slices = volumes and folder != self.folder and is_series(child)
                    whole = slices or folder_format(child)
                    yield from [child] if whole else self._scans(child, volumes)

    def _is_still(self, seen: _Sighting) -> bool:
        return self.clock() - seen.since >= seen.still_s

    def _take(
        self, path: Path, seen: _Sighting, model: Model, progress: Progress
    ) -> Arrival | None:
        study, scan_id = self.study, None
        study.refresh()
        if seen.batch is None:
            signature = size_and_time(path)
            known = (s.id for s in study.state.scans.values() if s.source.signature == signature)
            if (scan_id := next(known, None)) is None:
                if self._was_removed(path):
                    return None
                seen.batch = self._read(path, seen, model, progress.part(0, 0.35))
        scan_id = scan_id or self._add(path, seen, model, progress.part(0.35, 0.5))
        if any(each.scan_id == scan_id for each in stored_findings(study, model).scans):
            return None
        findings = update_findings(study, model, [scan_id], progress.part(0.5, 1))
        found = next((each for each in findings.scans if each.scan_id == scan_id), None)
        return Arrival(path, found, "" if found else LOCKED)

    def _was_removed(self, path: Path) -> bool:
        """Whether someone has taken this very scan out of the study. Moved, it is new again."""
        kept = {scan.source.fingerprint for scan in self.study.state.scans.values()}
        for source in removed_sources(self.study):
            if source.fingerprint not in kept and self.study.locate(source) == path:
                with suppress(SourceError):
                    check_source(path, source, store=self.study.cache)
                    return True
        return False

    def _read(self, path: Path, seen: _Sighting, model: Model, progress: Progress) -> Batch:
        description = self.description
        if _open_for_writing(files_of(path).values()):
            seen.since = self.clock()
            raise _StillWritingError
        if model.profile.kind is ScanKind.BSCAN and not description.axes:
            # As in ``predict_file``, a picture of no stated axes is read like the model's own.
            flat = read_scan(path, description).kind is ScanKind.ENFACE
            description = description.but(axes="zx") if flat else description
        entry = Entry(patient=path.parent.name, scan=path, description=description)
        batch = check_batch([entry], progress)
        if batch.checked and self._may_be_a_part(path, batch.checked[0].scan):
            seen.still_s = _DOUBTFUL_STILL_S
        elif batch.checked:
            # The wait is spent on its surface, which painting then finds in the cache.
            scan = batch.checked[0].scan
            cache = scan_cache(self.study.cache, scan.file.fingerprint, scan.description)
            with suppress(OctclfError):
                prepared = PreparedScan(read_scan(path, scan.description), Corrections(), cache)
                prepared.acquisition(progress.quiet())
        return batch

    def _may_be_a_part(self, path: Path, scan: CheckedScan) -> bool:
        """Whether its end is still blank, or more slices may follow, as far as its bytes show."""
        stored = open_stored(path, scan.description)
        data, axes = stored.data, scan.description.axes or "yzx"
        if not isinstance(data, Packed):
            # A copy to a network drive takes its full size first, and is then filled.
            by_columns = isinstance(data, np.ndarray) and data.strides[0] < data.strides[-1]
            end = data[..., -1] if by_columns else data[data.shape[0] - 1]
            if not np.nan_to_num(end).any():
                return True
        stack = "yxz".index(axes[0])
        shapes = np.reshape([each.shape for each in self.study.state.scans.values()], (-1, 3))
        alike = shapes[np.delete(shapes == scan.shape, stack, axis=1).all(axis=1)]
        return stored.open_ended and scan.shape[stack] != alike[:, stack].max(initial=0)

    def _add(self, path: Path, seen: _Sighting, model: Model, progress: Progress) -> int:
        study, batch, wanted = self.study, seen.batch, model.profile.kind
        if batch is None or not self._is_still(seen) or _marks(path) != seen.marks:
            raise _StillWritingError
        batch.findings.refuse_if_faulty(batch.what)
        scan = batch.checked[0].scan
        if (kind := ScanKind.of(scan.shape)) is not wanted:
            raise OctclfError(
                f"The model reads {KIND_NAMES[wanted]}, not {KIND_NAMES[kind]}, so {path.name} "
                "was not added. A volume's slices need their own folder within the patient's."
            )
        self._require_own_folder(path)
        # A writer that paused for long has left the record of a part, whose file no longer exists.
        with study.edit(f"Drop what {path.name} held before") as edit:
            for old in edit.before.scans.values():
                changed = old.source.fingerprint != scan.file.fingerprint
                if (
                    changed
                    and study.locate(old.source) == path
                    and not regions_of(edit.before, old)
                ):
                    edit.delete(old)
        return add_batch(study, batch, progress).scan_ids[0]

    def _require_own_folder(self, path: Path) -> None:
        """``P1/OCT`` and ``P2/OCT`` have one name, and must not make one patient."""
        state, name = self.study.state, name_key(path.parent.name)
        for scan in state.scans.values():
            if name_key(state.patient_of(scan).name) != name:
                continue
            other = self.study.locate(scan.source).parent
            watched = other.is_relative_to(self.folder) and other.exists()
            if watched and other != path.parent and name_key(other.name) == name:
                raise OctclfError(
                    f"{path.name} was not added, as both {path.parent} and {other} would name "
                    "its patient. Put each patient's scans straight into one folder of their own."
                )


class _StillWritingError(Exception):
    pass


def _marks(path: Path) -> object:
    """Return what changes while a scan is written, or ``None`` if it is gone."""
    with suppress(OSError):
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return [(file, (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return None


def _open_for_writing(files: Collection[Path]) -> bool:
    """Whether a program on this computer, as far as it may be seen, is still writing any file."""
    if sys.platform == "win32":
        try:
            for file in files:
                # Windows refuses to rename an open file, and a read-only folder refuses otherwise.
                file.replace(file)
        except OSError as error:
            return error.winerror == 32
        return False
    names = {os.path.realpath(file) for file in files}
    return any(
        held.path in names and getattr(held, "mode", "w") != "r"
        for process in psutil.process_iter(["open_files"])
        for held in process.info["open_files"] or ()
    )
