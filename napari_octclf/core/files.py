"""The one place that writes files: whole or not at all, and never over a person's own.

An output may replace only what this program wrote there as the same kind of output, and what
nobody has changed or added to a study since. A register among the user's settings says what was
written, so the outputs and their folders carry no mark. A file that it does not list is kept.
"""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from napari_octclf.core.errors import OctclfError, remedy_for
from napari_octclf.core.records import Record, content_key

DRAFT = ".draft-"
_SOURCE, _STUDY = "source", "study"
_HASHED_BYTES = 2**21


class _Registered(Record):
    """What a file was written as. ``subject`` is a key of the scan that it is about."""

    kind: str
    signature: str
    subject: str = ""


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn a full disk or a protected folder into a message that names the file."""
    try:
        yield
    except OSError as error:
        remedy = remedy_for(error) or "Free some space or choose another folder."
        raise OctclfError(f"Could not write {path}: {error.strerror or error}. {remedy}") from error


@contextmanager
def writing(path: Path, kind: str = "") -> Iterator[Path]:
    """Yield a path to write a file or a Zarr folder to, which then becomes the output ``path``.

    Parameters
    ----------
    kind
        What the output is, such as ``"study report"``. By default, its name's ending.
    """
    kind = kind or f"{path.suffix.lower()} output"
    check_output(path, kind)
    with write_errors(path), _draft(path.resolve().parent, path.name) as draft:
        yield draft
        check_output(path, kind)
        _publish(draft, path.resolve(), kind)


@contextmanager
def writing_folder(folder: Path, kind: str, subject: Path, pattern: str = "") -> Iterator[Path]:
    """Yield a folder to fill. Its files then replace all earlier ones of this kind in ``folder``.

    Parameters
    ----------
    subject
        The scan or study that the files are about. One folder never holds those of two scans.
    pattern
        Of a study's files, where they lie in ``folder``.
    """
    key = _STUDY if pattern else content_key(os.fsencode(subject.resolve()))
    with write_errors(folder):
        if folder.exists() and not folder.is_dir():
            raise OctclfError(f"{folder} is a file. Name a folder for the {kind}.")
        if not pattern and folder.resolve().is_relative_to(subject.resolve()):
            raise OctclfError(f"Writing into {folder} would change {subject}. Choose another.")
        _check_outside_sources(folder / "_")
        with _draft(folder) as draft:
            draft.mkdir()
            yield draft
            made = {folder / f.relative_to(draft): f for f in draft.rglob("*") if f.is_file()}
            earlier = _earlier_outputs(folder, kind, key, pattern or "*")
            for path in made:
                check_output(path, kind, [subject] * subject.is_file())
            for path in earlier:
                # Windows refuses this for an open file, while the earlier set is still whole.
                with write_errors(path):
                    path.replace(path)
            for path in earlier:
                path.unlink()
                if path.parent != folder:
                    with suppress(OSError):
                        path.parent.rmdir()
            for path, file in made.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                _publish(file, path, kind, key)


@contextmanager
def overwriting(path: Path) -> Iterator[Path]:
    """Like ``writing``, for the program's own files (caches, backups, settings): no checks."""
    with write_errors(path), _draft(path.parent, path.name) as draft:
        yield draft
        draft.replace(path)


def check_output(path: Path, kind: str, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse what ``writing`` would, before long work is done, or to touch ``inputs``."""
    with write_errors(path):
        place = path.resolve()
        for source in filter(None, inputs):
            if place.is_relative_to(source.resolve()) or source.resolve().is_relative_to(place):
                raise OctclfError(f"Writing {path} would change {source}. Choose another name.")
        _check_outside_sources(path)
        if not path.exists():
            return
        known = _look_up(path)
        if known is None and path.is_dir():
            raise OctclfError(f"{path.resolve()} is a folder. Give the name of a new file.")
        if known is None:
            cause = "is not known as an output of this program"
        elif known.kind == _SOURCE:
            cause = "has been added to a study"
        elif known.kind != kind:
            cause = f"holds another kind of output ({known.kind})"
        elif known.signature != _signature(path):
            cause = "has been changed since this program wrote it"
        else:
            return
    raise OctclfError(
        f"{path} exists and {cause}, so it was not replaced. Choose another name, or move it away."
    )


def keep_as_source(path: Path) -> None:
    """Note that a study has taken in a file or folder, so that no output replaces or enters it."""
    with suppress(OSError):
        if path.is_dir() or _look_up(path) is not None:
            _register(path, _SOURCE)


def _check_outside_sources(path: Path) -> None:
    for folder in path.resolve().parents:
        known = _look_up(folder)
        scan = known is not None and known.kind in (_SOURCE, "scan") and folder.is_dir()
        if known and scan and known.signature == _signature(folder):
            raise OctclfError(f"Writing there would change the scan {folder}. Write elsewhere.")


def _earlier_outputs(folder: Path, kind: str, subject: str, pattern: str) -> list[Path]:
    earlier = []
    for path in sorted(folder.glob(pattern)):
        if (known := _look_up(path)) is None or not known.subject:
            continue
        if known.kind == kind and known.signature == _signature(path):
            earlier.append(path)
        elif known.subject != subject and _STUDY not in (known.subject, subject):
            raise OctclfError(
                f"{folder} holds the {known.kind} of another scan ({path.name}). "
                "Choose another folder, so that two scans' files do not mix."
            )
    return earlier


@contextmanager
def _draft(folder: Path, name: str = "") -> Iterator[Path]:
    # The name comes last, since libraries choose a format by its ending.
    draft = folder / f"{DRAFT}{uuid.uuid4().hex[:8]}-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def _publish(draft: Path, path: Path, kind: str, subject: str = "") -> None:
    if path.is_dir():
        with _draft(path.parent) as old:
            path.replace(old)
            try:
                draft.replace(path)
            except OSError:
                old.replace(path)
                raise
    else:
        draft.replace(path)
    if not any(part.startswith(DRAFT) for part in path.parts):
        _register(path, kind, subject)


def _entry(path: Path) -> Path:
    name = content_key(os.fsencode(os.path.normcase(path.resolve())))
    return platformdirs.user_state_path("octclf") / "outputs" / name


def _look_up(path: Path) -> _Registered | None:
    try:
        return _Registered.model_validate_json(_entry(path).read_bytes())
    except (OSError, ValidationError):
        return None


def _register(path: Path, kind: str, subject: str = "") -> None:
    record = _Registered(kind=kind, signature=_signature(path), subject=subject)
    # Without the register an output is still whole. It only cannot be replaced later.
    with suppress(OctclfError), overwriting(_entry(path)) as draft:
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def _signature(path: Path) -> str:
    """Return a key of a small file's content, or of the sizes and times of anything larger."""
    if path.is_file() and path.stat().st_size <= _HASHED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    files = sorted(f for f in path.rglob("*") if f.is_file()) if path.is_dir() else [path]
    return content_key(
        [(os.fsencode(f.name), (s := f.stat()).st_size, s.st_mtime_ns) for f in files]
    )
