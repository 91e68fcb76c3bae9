"""What is to be added to a study, and reading that from a manifest."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import Plane, ScanDescription, describe
from napari_octclf.io.formats.binary import parse_layout
from napari_octclf.io.tables import Row, read_table
from napari_octclf.study.edit import name_key

T = TypeVar("T")

REQUIRED_COLUMNS = ("patient", "scan")
OPTIONAL_COLUMNS = (
    *("specimen", "label", "diagnosis", "slide", "regions", "regions_on", "reader"),
    *("modality", "scanner", "site", "preparation"),
    *("axes", "spacing_z_um", "spacing_y_um", "spacing_x_um", "refractive_index", "scale"),
    *("db_min", "db_max", "array", "layout", "slide_pixel_um", "simulated"),
)
FIRST_SPECIMEN = "1"
_YES, _NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0", "")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One scan to add, with what belongs to it. ``line`` is its row in a manifest.

    A ``label`` without ``regions`` makes the whole scan one region, while a ``diagnosis`` only
    says what is somewhere in the specimen. ``regions`` is an annotation file, in the slide's pixels
    if there is a slide. ``other_columns`` are stored only if the user asks.
    """

    patient: str
    scan: Path
    description: ScanDescription = field(default_factory=ScanDescription)
    specimen: str = ""
    label: str = ""
    diagnosis: str = ""
    site: str = ""
    reader: str = ""
    other_columns: Mapping[str, str] = field(default_factory=dict)
    slide: Path | None = None
    slide_pixel_um: float | None = None
    regions: Path | None = None
    regions_on: Plane | None = None
    scanner: str = ""
    preparation: str = ""
    simulated: bool = False
    line: int | None = None


@dataclass
class Remarks:
    """The faults that stop an import, and the notes that do not."""

    faults: list[tuple[int | None, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def attempt(self, line: int | None, work: Callable[[], T]) -> T | None:
        """Return what ``work`` gives, or record why it failed."""
        try:
            return work()
        except OctclfError as error:
            self.faults.append((line, str(error)))
            return None

    def refuse_if_faulty(self, what: str) -> None:
        if self.faults:
            ordered = sorted(dict.fromkeys(self.faults), key=lambda fault: fault[0] or 0)
            lines = [f"Row {line}: {text}" if line else text for line, text in ordered]
            heading = f"Nothing was added from {what}. Mend the following and try again."
            raise OctclfError("\n".join([heading, *lines]))


def read_manifest(path: Path, findings: Remarks) -> list[Entry]:
    """Return the rows of a manifest that name a scan, and record what is wrong with any row."""
    table = read_table(path, REQUIRED_COLUMNS)
    if not table.rows:
        raise OctclfError(f"{path} has no rows below its header. Add one row for each scan.")
    other = [name for name in table.columns if name not in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)]
    files = _Files(path.absolute().parent, findings)
    entries = (_entry(row, other, files, findings) for row in table.rows)
    return [entry for entry in entries if entry is not None]


def _entry(
    row: Row, other_columns: Sequence[str], files: "_Files", findings: Remarks
) -> Entry | None:
    if row.fault:
        findings.faults.append((row.line, row.fault))
        return None

    def file(column: str) -> Path | None:
        typed = row.text(column)
        return findings.attempt(row.line, lambda: files.find(typed, column)) if typed else None

    if not row.text("scan"):
        findings.faults.append((row.line, "The scan is missing. Name its file or remove the row."))
    scan, slide, regions = file("scan"), file("slide"), file("regions")
    description = _description(row, findings)
    pixel_um = findings.attempt(row.line, lambda: _slide_pixel_um(row))
    if row.text("simulated").lower() not in (*_YES, *_NO):
        findings.faults.append((row.line, "simulated must be yes or no."))
    plane = "".join(filter(str.isalpha, row.text("regions_on").lower()))
    if plane not in ("", Plane.ENFACE, Plane.BSCAN):
        findings.faults.append((row.line, "regions_on must be 'en face' or 'B-scan'."))
        plane = ""
    if scan is None or description is None:
        if not row.text("patient"):
            findings.faults.append((row.line, NO_PATIENT))
        return None
    # Without its slide, a row's regions would be checked against the wrong frame.
    lost_slide = row.text("slide") and slide is None
    return Entry(
        patient=row.text("patient"),
        scan=scan,
        description=description,
        specimen=row.text("specimen"),
        label=row.text("label"),
        diagnosis=row.text("diagnosis"),
        site=row.text("site"),
        reader=row.text("reader"),
        other_columns={name: row.text(name) for name in other_columns},
        slide=slide,
        slide_pixel_um=pixel_um,
        regions=None if lost_slide else regions,
        regions_on=Plane(plane) if plane else None,
        scanner=row.text("scanner"),
        preparation=row.text("preparation"),
        simulated=row.text("simulated").lower() in _YES,
        line=row.line,
    )


def reconcile(entries: Sequence[Entry], findings: Remarks) -> list[Entry]:
    """Give the rows of one scan, and then of one specimen, what any of them says of the case."""

    def scan(entry: Entry) -> object:
        return name_key(entry.patient), entry.scan.resolve(), entry.description.array

    def specimen(entry: Entry) -> object:
        named = name_key(entry.specimen)
        return (name_key(entry.patient), named) if named else scan(entry)

    rows = list(entries)
    for what, key_of, columns in (
        ("scan", scan, ("specimen",)),
        ("specimen", specimen, ("diagnosis", "site")),
    ):
        keys = [key_of(entry) for entry in rows]
        for column in columns:
            first: dict[object, str] = {}
            for key, entry in zip(keys, rows, strict=True):
                said = getattr(entry, column)
                if said and name_key(first.setdefault(key, said)) != name_key(said):
                    fault = (
                        f"The {column} of {entry.scan.name} is '{said}', and '{first[key]}' in "
                        f"another row of the same {what}. Correct one, or name two specimens."
                    )
                    findings.faults.append((entry.line, fault))
            filled: list[dict[str, Any]] = [{column: first.get(key, "")} for key in keys]
            rows = [replace(entry, **cell) for entry, cell in zip(rows, filled, strict=True)]
    return rows


NO_PATIENT = "The patient is missing. Give an id, since validation is by patient."


def _slide_pixel_um(row: Row) -> float | None:
    pixel_um = row.number("slide_pixel_um")
    if pixel_um is not None and pixel_um <= 0:
        raise OctclfError("slide_pixel_um must be above 0.")
    return pixel_um


def _description(row: Row, findings: Remarks) -> ScanDescription | None:
    def number(column: str) -> float | None:
        return findings.attempt(row.line, lambda: row.number(column))

    faults = len(findings.faults)
    low, high = number("db_min"), number("db_max")
    if (low is None) != (high is None) and len(findings.faults) == faults:
        findings.faults.append((row.line, "Give both db_min and db_max, or neither."))
    return findings.attempt(
        row.line,
        lambda: describe(
            spacing={axis: number(f"spacing_{axis}_um") for axis in "zyx"},
            refractive_index=number("refractive_index"),
            db_range=None if low is None or high is None else (low, high),
            layout=parse_layout(row.text("layout")),
            **{name: row.text(name) or None for name in ("axes", "scale", "array", "modality")},
        ),
    )


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Files:
    """Finds the files that a manifest names, though it was written on another system."""

    def __init__(self, folder: Path, findings: Remarks) -> None:
        self._folder, self._findings = folder, findings
        self._listing = cache(self._list)

    def find(self, typed: str, column: str) -> Path:
        # Explorer's "Copy as path" adds quotes.
        written = PureWindowsPath(typed.strip('"'))
        try:
            found = self._as_written(written) or self._moved(written)
        except (OSError, ValueError):
            found = None
        if found is None:
            raise OctclfError(
                f"The {column} file '{typed}' was not found. Paths start from {self._folder}."
            )
        return found

    def _as_written(self, written: PureWindowsPath) -> Path | None:
        path = self._folder / written.as_posix()
        if path.exists():
            return path
        return None if written.anchor else self._descend(written.parts)

    def _moved(self, written: PureWindowsPath) -> Path | None:
        """Look for another computer's full path beside the manifest, by as much of it as fits."""
        for start in range(1, len(written.parts) if written.anchor else 0):
            if found := self._descend(written.parts[start:]):
                self._findings.notes.append(
                    f"Paths under {PureWindowsPath(*written.parts[:start])} are not on this "
                    f"computer, and were found under {self._folder}."
                )
                return found
        return None

    def _descend(self, names: tuple[str, ...]) -> Path | None:
        """Follow names as Windows and macOS do, whatever their letter case and form of accents."""
        path = self._folder
        for name in names:
            exact = path / name
            matches = [exact] if exact.exists() else self._listing(path).get(_spelling(name), [])
            if len(matches) != 1:
                return None
            path = matches[0]
        return path

    @staticmethod
    def _list(folder: Path) -> dict[str, list[Path]]:
        listing: dict[str, list[Path]] = {}
        for path in folder.iterdir() if folder.is_dir() else ():
            listing.setdefault(_spelling(path.name), []).append(path)
        return listing
