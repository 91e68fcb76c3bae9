"""Keeping a locked patient's scans from a model that is handed their files, outside the study.

A register among the user's settings says which studies have locked a scan. It holds no names, and
the study itself has the last word, so unlocking needs nothing more.
"""

import os
from contextlib import closing, suppress
from pathlib import Path

import platformdirs

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import overwriting
from napari_octclf.core.records import content_key
from napari_octclf.study.database import Database
from napari_octclf.study.state import State


def _entries(identity: str) -> Path:
    return platformdirs.user_state_path("octclf") / "locked" / content_key(identity)


def register_locks(study_file: Path, state: State) -> None:
    place = os.fsencode(study_file)
    with suppress(OctclfError, OSError):
        for identity in state.locked_scans:
            if not (entry := _entries(identity) / content_key(place)).exists():
                with overwriting(entry) as draft:
                    draft.write_bytes(place)


def refuse_if_locked(identity: str, name: str) -> None:
    """Refuse to preview a scan, or a copy of its pixels, that a study keeps for its final test."""
    for entry in _entries(identity).glob("[!.]*"):
        study_file, locked = Path(os.fsdecode(entry.read_bytes())), False
        with suppress(OctclfError, OSError):
            if study_file.is_file():
                with closing(Database(study_file)) as database:
                    locked = identity in database.read_state().locked_scans
        if locked:
            raise OctclfError(
                f"{name} is of a patient who is locked away for the final test of "
                f"{study_file.parent}, so no model may preview it. Run that test, and then unlock "
                "the patient."
            )
