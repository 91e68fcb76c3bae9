"""Kills a process that edits, imports, trains and migrates, and checks what it leaves.

The worker sends each step once it has been confirmed. It is forked from a parent that has already
imported everything, so that the kills land in the work and not in start-up.
"""

import multiprocessing
import shutil
import time
from contextlib import closing
from dataclasses import fields
from itertools import count
from pathlib import Path

import numpy as np
import shapely

from napari_octclf.study.database import Database, list_backups
from napari_octclf.study.records import Answer, Region, Settlement, Showing
from napari_octclf.study.study import Study
from napari_octclf.workflows.train import keep_model, kept_model, train
from tests.textures import add_images, fill, small, texture

WORK = ("edit", "import", "train", "migrate")
_FORMAT_1 = Path(__file__).parents[1] / "formats/format-1/study/study.sqlite"
_IMPORTED_TOGETHER = 3


def _work(folder, kind, number, confirmed):
    with Study(folder) as study:
        for step in count():
            name = f"{kind} {number}.{step}"
            confirmed.send(None)
            if kind == "import":
                seeds = ([9, number, step, each] for each in range(_IMPORTED_TOGETHER))
                add_images(study, [(name, None, texture("Healthy", seed)) for seed in seeds])
            elif kind == "migrate":
                (draft := folder.parent / f"draft {name}").mkdir()
                shutil.copy(_FORMAT_1, draft)
                Study(draft.rename(folder.parent / name)).close()
                continue
            elif kind == "edit":
                with study.edit(name) as edit:
                    exclude, corner = study.state.exclude_class.id, shapely.box(-9, -9, -8, -8)
                    edit.put(Region(class_id=exclude, outline=corner, plane="enface", scan_id=1))
                    edit.amend(edit.patient(name), clinical={"age": "61"}, locked=True)
                    edit.amend(study.state.specimens[1], notes=name)
                    edit.mark_read(1, name)
                    edit.put(Settlement(scan_id=1, outline=corner, plane="enface", reader=name))
                    shown = edit.put(Showing(scan_id=1, method="", overlay="", suspicious=True))
                    said = {"aided": True, "suspicious": True, "confidence": 3, "seconds": 1}
                    edit.put(Answer(showing_id=shown.id, reader=name, **said))
                    edit.amend(study.state.arrangement, teacher="")
            else:
                study.cache.trim(0)
                keep_model(study, train(study, small()))
                with study.edit(name) as edit:
                    edit.patient(name)
            confirmed.send(name)


def _kill_once(context, folder, kind, number, delay_s):
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(folder, kind, number, sender))
    worker.start()
    sender.close()
    messages = [receiver.recv()]
    time.sleep(delay_s)
    assert worker.is_alive()
    worker.kill()
    worker.join()
    try:
        while True:
            messages.append(receiver.recv())
    except EOFError:
        return set(filter(None, messages))


def _tables(state):
    return [getattr(state, each.name) for each in fields(state)]


def _check(folder, confirmed):
    with Study(folder) as study:
        state = study.state
        names = {patient.id: patient.name for patient in state.patients.values()}
        assert confirmed <= set(names.values()), "a confirmed step was lost"
        for specimen in state.specimens.values():
            if names[specimen.patient_id].startswith("import"):
                assert len(state.scans_of(specimen.id)) == _IMPORTED_TOGETHER, "half an import"
        excluded = sum(r.class_id == state.exclude_class.id for r in state.regions.values())
        assert excluded == sum(name.startswith("edit") for name in names.values()), "half an edit"
        for table in (state.verdicts, state.settlements, state.showings, state.answers):
            assert len(table) == excluded, "half an edit"
        assert kept_model(study) is not None
    for migrated in list(folder.parent.glob("migrate *")):
        with closing(Database(_FORMAT_1)) as original, Study(migrated) as study:
            assert not study.read_only
            assert _tables(study.state) == _tables(original.read_state()), "half a migration"
        assert list_backups(migrated), "migrated without a backup"
        shutil.rmtree(migrated)


def kill_repeatedly(folder, times, seed=0):
    """Return how many steps were confirmed. Fails if any is lost or the study does not open."""
    with Study.create(folder) as study:
        fill(study, patients=2)
        keep_model(study, train(study, small()))
    forks = "forkserver" in multiprocessing.get_all_start_methods()
    context = multiprocessing.get_context("forkserver" if forks else "spawn")
    if forks:
        context.set_forkserver_preload([__name__, "sklearn.svm"])
    rng, confirmed = np.random.default_rng(seed), set()
    for number in range(times):
        kind = WORK[number % len(WORK)]
        longest_s = 1.5 if kind == "train" else 0.2
        confirmed |= _kill_once(context, folder, kind, number, rng.uniform(0, longest_s))
        _check(folder, confirmed)
    return len(confirmed)
