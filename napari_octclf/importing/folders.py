"""Finding the scans and slides among loose files, and what their names say."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import commonpath
from pathlib import Path

from natsort import natsorted

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.importing.manifest import REQUIRED_COLUMNS
from napari_octclf.io.formats.registry import (
    IMAGE_SUFFIXES,
    folder_format,
    is_scan_file,
    is_stray,
    open_stored,
)
from napari_octclf.io.scans import AS_THE_FILE_SAYS
from napari_octclf.io.slides import SLIDE_SUFFIXES, is_whole_slide
from napari_octclf.io.stored import reading, spatial_shape
from napari_octclf.io.tables import read_table
from napari_octclf.study.edit import name_key
from napari_octclf.study.study import is_study

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
MAX_FILES = 50_000
_MIN_SLICES = 3
_MAX_NAME_PARTS = 6
_SLIDE_WORD = re.compile(r"(?<![a-z])(h[&n]?e|slides?|histology|histo|wsi)(?![a-z])", re.IGNORECASE)
_SCAN_WORD = re.compile(r"(?<![a-z])(oct|shg|scans?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class FoundScan:
    """Scans of one ``kind`` are stored alike, and so can share a description."""

    path: Path
    kind: tuple[object, ...]

    @property
    def is_series(self) -> bool:
        """Whether it is a folder of numbered images, taken as one volume."""
        return self.path.is_dir() and not folder_format(self.path)


@dataclass(frozen=True)
class Found:
    """What some files and folders hold. ``root`` is the folder that has them all.

    ``others`` are neither scans nor slides.
    """

    root: Path
    scans: tuple[FoundScan, ...]
    slides: tuple[Path, ...]
    others: tuple[Path, ...] = ()


def find_manifest(paths: Sequence[Path]) -> Path | None:
    """Return the table that was chosen, or the only manifest at the top of a chosen folder."""
    if len(paths) == 1 and paths[0].suffix.lower() in TABLE_SUFFIXES and paths[0].is_file():
        return paths[0]
    with reading(paths[0]):
        near = list(paths[0].iterdir()) if len(paths) == 1 and paths[0].is_dir() else paths
    manifests = []
    for path in near:
        if path.suffix.lower() in TABLE_SUFFIXES and not is_stray(path):
            with suppress(OctclfError):
                manifests.append(read_table(path, REQUIRED_COLUMNS).path)
    return manifests[0] if len(manifests) == 1 else None


def find_files(
    paths: Sequence[Path], join_slices: bool = True, progress: Progress = SILENT
) -> Found:
    """Sort files, and all that lies in folders, into scans and slides.

    Parameters
    ----------
    join_slices
        Take a folder of numbered images of one size as one volume.
    """
    files: list[Path] = []
    others: list[Path] = []
    for path in natsorted(paths, key=str):
        for file in _walk(path.absolute(), join_slices, others, progress):
            files.append(file)
            if len(files) > MAX_FILES:
                raise OctclfError(f"{path} holds over {MAX_FILES:,} images. Add it in parts.")
    root = Path(
        commonpath(
            [
                path.absolute().parent if path in files or path.is_file() else path.absolute()
                for path in paths
            ]
        )
    )
    steps = progress.steps(files, "Looking at the files")
    whole = {file for file, _ in steps if _from_slide_scanner(file)}
    photographs = {
        file
        for file in files
        if file.suffix.lower() in IMAGE_SUFFIXES and _named_as_slide(file.relative_to(root))
    }
    # With nothing else there, pictures of H&E are what is to be classified.
    slides = whole | photographs if {*files} - whole - photographs else whole
    steps = progress.steps([file for file in files if file not in slides])
    scans = tuple(FoundScan(file, _kind(file)) for file, _ in steps)
    return Found(root, scans, tuple(file for file in files if file in slides), tuple(others))


def _named_as_slide(path: Path) -> bool:
    """Whether a path speaks of H&E. The name nearest to the file decides."""
    for name in reversed(path.parts):
        slide, scan = _SLIDE_WORD.search(name), _SCAN_WORD.search(name)
        if slide or scan:
            return bool(slide) and (name == path.name or not scan)
    return False


def _walk(path: Path, join_slices: bool, others: list[Path], progress: Progress) -> Iterator[Path]:
    progress.check()
    if not path.is_dir() or folder_format(path) or (join_slices and is_series(path)):
        yield path
        return
    with reading(path):
        children = natsorted((child for child in path.iterdir() if not is_stray(child)), key=str)
    for child in children:
        if child.is_dir():
            # An MRXS slide keeps its tiles in a folder of the same name.
            passed_over = child.is_symlink() or child.with_name(f"{child.name}.mrxs").exists()
            if not (passed_over or (child.name in ("cache", "backups") and is_study(path))):
                yield from _walk(child, join_slices, others, progress)
        elif child.name.lower().endswith(SLIDE_SUFFIXES) or is_scan_file(child):
            yield child
        else:
            others.append(child)


def is_series(folder: Path) -> bool:
    """Whether a folder holds the numbered slices of one volume."""
    with reading(folder):
        children = [child for child in folder.iterdir() if not is_stray(child)]
    if any(child.is_dir() for child in children) or _SLIDE_WORD.fullmatch(folder.name):
        return False
    # Where the number is not last, as in P07_left.png, it more likely counts patients.
    if sum(child.stem[-1:].isdigit() for child in children) < _MIN_SLICES:
        return False
    try:
        return open_stored(folder, AS_THE_FILE_SAYS).data.shape[0] >= _MIN_SLICES
    except OctclfError:
        return False


def _from_slide_scanner(path: Path) -> bool:
    try:
        return is_whole_slide(path)
    except OctclfError:
        # It is listed as a scan, whose preview then says what is wrong with it.
        return False


def _kind(path: Path) -> tuple[object, ...]:
    suffix = path.suffix.lower().replace(".tiff", ".tif").replace(".jpeg", ".jpg")
    try:
        stored = open_stored(path, AS_THE_FILE_SAYS)
    except OctclfError:
        return (suffix,)
    axes = sum(length > 1 for length in spatial_shape(stored))
    series = path.is_dir() and not folder_format(path)
    return "" if series else suffix, axes, stored.said.axes, any(stored.steps_um)


def bare_name(path: Path) -> str:
    """Return a file's name without endings such as ``.ome.tif``."""
    name = path.name if path.is_dir() and not folder_format(path) else path.stem
    return re.sub(r"\.(ome|nii)$", "", name, flags=re.IGNORECASE)


def _name_parts(path: Path) -> list[str]:
    # A hyphen between letters and digits, as in OV-012, is part of an id.
    return re.split(r"[_\s]+|(?<=\d)-(?=[^\W\d])", bare_name(path))


NameRule = Callable[[Path], str]


def _without_modality(name: str) -> str:
    return _SCAN_WORD.sub("", _SLIDE_WORD.sub("", name)).strip("_- .")


def name_rules(found: Found) -> dict[str, NameRule]:
    """Return the ways to take a patient's id from a path, by title, with the likeliest first."""
    paths, root = [scan.path for scan in found.scans], found.root

    def folders(start: int, stop: int | None) -> NameRule:
        return lambda path: " ".join(path.relative_to(root).parts[:-1][start:stop])

    def parts(start: int, stop: int) -> NameRule:
        # As an id, "OCT" would make one patient of all whose names have it in that place.
        return lambda path: "_".join(filter(_without_modality, _name_parts(path)[start:stop]))

    depth = max((len(path.relative_to(root).parts) - 1 for path in paths), default=0)
    most = min(max((len(_name_parts(path)) for path in paths), default=0), _MAX_NAME_PARTS)
    level = ", level {}" * (depth > 1)
    rules: dict[str, NameRule] = {
        **{"Folder name" + level.format(n + 1): folders(n, n + 1) for n in range(depth)},
        **({"All folder names": folders(0, None)} if depth > 1 else {}),
        **{f"Part {n + 1} of the file name": parts(n, n + 1) for n in range(most * (most > 1))},
        **{f"First {n} parts of the file name": parts(0, n) for n in range(2, most)},
        "File name": lambda path: _without_modality(bare_name(path)) or bare_name(path),
        "One patient, named as the folder": lambda _: root.name,
    }

    def unlike_an_id(title: str) -> tuple[bool, bool]:
        names = [rules[title](path) for path in paths]
        return 4 * sum(not re.search(r"\d", name) for name in names) > len(names), not all(names)

    return {title: rules[title] for title in sorted(rules, key=unlike_an_id)}


def patients_by(rule: NameRule, found: Found) -> Counter[str]:
    """Return the patients that a rule gives, each with their number of scans."""
    return Counter(name_key(rule(scan.path)) for scan in found.scans)


def evident_rule(found: Found) -> str | None:
    """Return the rule to start from, only if the names suggest no way to group the scans.

    Otherwise a guess could make one patient of two people, or two patients of one.
    """
    rules = name_rules(found)
    sizes = [len(patients_by(rule, found)) for rule in rules.values()]
    alone = sizes[0] == len(found.scans) and {*sizes} <= {1, len(found.scans)}
    return next(iter(rules)) if alone and not any(s.is_series for s in found.scans) else None


def pair_slides(found: Found, patient: NameRule) -> list[Path | None]:
    """Return each scan's slide: the one named like it, or else its patient's most alike."""

    def words(path: Path) -> tuple[str, ...]:
        names = (*path.relative_to(found.root).parts[:-1], bare_name(path))
        return tuple(re.findall(r"[^\W_]+", " ".join(map(_without_modality, names)).casefold()))

    named: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    theirs: dict[str | None, list[Path]] = defaultdict(list)
    for slide in found.slides:
        named[words(slide)].append(slide)
        theirs[name_key(patient(slide))].append(slide)
    scans = {words(scan.path) for scan in found.scans}

    def best(scan: Path) -> Path | None:
        own = set(words(scan))
        shared = {
            slide: len(own.intersection(words(slide)))
            for slide in theirs.get(name_key(patient(scan)) or None, ())
            # A slide that is named like another scan is that one's.
            if words(slide) not in scans or own.issuperset(words(slide))
        }
        winners = named.get(words(scan)) if own else None
        winners = winners or [s for s, count in shared.items() if count == max(shared.values())]
        return winners[0] if len(winners) == 1 else None

    return [best(scan.path) for scan in found.scans]


def regions_beside(path: Path) -> Path | None:
    """Return the QuPath or ImageScope annotations that lie beside a slide under its name."""
    endings = (".geojson", ".xml") if path.suffix.lower() == ".svs" else (".geojson",)
    names = (name + ending for name in (bare_name(path), path.name) for ending in endings)
    return next((file for name in names if (file := path.with_name(name)).is_file()), None)
