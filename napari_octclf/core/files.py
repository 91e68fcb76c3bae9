"""Writing a file so that it appears whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_octclf.core.errors import OctclfError


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn a full disk or a protected folder into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise OctclfError(
            f"Could not write {path}: {error.strerror or error}. "
            "Free some space or choose another folder."
        ) from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces ``path`` once the block has ended without error."""
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
