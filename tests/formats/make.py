"""Writes the files of a new format version: ``python -m tests.formats.make FOLDER``.

A released version's folder stands for what users have on disk, and is never written again.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import shapely

from napari_octclf.classifiers.registry import CLASSIFIERS
from napari_octclf.core.geometry import BrushStroke, Corrections, SurfacePoint
from napari_octclf.features.pretrained import download
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.model import save_model
from napari_octclf.methods.presets import PRESETS, recipe_named
from napari_octclf.simulation.cohort import CohortDesign
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.specimens import TINY
from napari_octclf.study.cases import amend_cases
from napari_octclf.study.database import SEAL
from napari_octclf.study.placement import disagreements
from napari_octclf.study.records import Answer, Region
from napari_octclf.study.study import Study
from napari_octclf.workflows.compare import compare, learning_curve
from napari_octclf.workflows.external import evaluate_locked
from napari_octclf.workflows.plan import Plan
from napari_octclf.workflows.predict import predict_scan, predict_study
from napari_octclf.workflows.reader_study import prepare
from napari_octclf.workflows.scale_study import scale_study
from napari_octclf.workflows.train import keep_model, train
from napari_octclf.workflows.validate import validate

COHORT = CohortDesign(
    {"Healthy": 4, "HGS": 4},
    replace(TINY, shape=(48, 48, 28), pixel_um=60.0, depth_step_um=30.0, slide_pixel_um=40.0),
    unlabelled=[()],
    slides=True,
)
PREDICTED_SCAN = 4
LOCKED_PATIENT = 8


def recipes():
    for name, preset in PRESETS.items():
        method = next(iter(preset.recipe.methods), None)
        if name == "vgg-random":
            # Its weights alone would be several times the size of all other files.
            continue
        if name == "two-modalities":
            yield name, Recipe.of(method.but(view=method.view.but(image="H&E")))
        elif method is not None and method.classifier.costly:
            small = method.classifier.but(epochs=3, dense=8)
            yield name, Recipe.of(method.but(classifier=small))
        else:
            yield name, preset.recipe
    plain = recipe_named("haralick-2d").methods[0]
    for name in ("svm", "lda", "trees", "mlp"):
        yield f"haralick-2d-{name}", Recipe.of(plain.but(classifier=CLASSIFIERS[name]()))
    with patch("napari_octclf.methods.unet_fitting._LEAST_CELLS", 0):
        yield "pixels-with-unets", recipe_named("pixels")
    yield "cohort-levels", Recipe.of(plain.but(levels="cohort"))


def keep_case_records_and_readers(study):
    state = study.state
    with study.edit("Record the cases") as edit:
        amend_cases(edit, [state.specimens[1]], site="Site A", status="reviewed", notes="A note")
        amend_cases(edit, [state.specimens[9]], status="excluded", reason="Not labelled")
        edit.amend(state.patients[1], clinical={"age": "61"}, other_ids=("SIM-99",))
        edit.amend(state.patients[LOCKED_PATIENT], locked=True)
        for slide in state.slides.values():
            edit.amend(slide, caption="H&E")
        edit.amend(state.arrangement, teacher=None)
        stroke = {"outline": shapely.box(10, 10, 20, 12), "plane": "enface", "strength": "stroke"}
        healthy = edit.diagnosis("Healthy").id
        edit.put(Region(class_id=healthy, scan_id=2, reader="Reader B", comment="Sure", **stroke))
        edit.mark_read(5, "Reader B")
    with study.edit("Settle") as edit:
        for place in disagreements(edit.before, 5):
            edit.put(place.settled(""))


def use_every_kind_of_record(study):
    state = study.state
    holed = shapely.box(20, 20, 50, 50).difference(shapely.box(30, 30, 35, 35))
    corrections = Corrections(
        surface=[SurfacePoint(y=3, x=5, z=6)],
        strokes=[BrushStroke(points=[(2, 2), (6, 3)], radius=2, tissue=False)],
    )
    with study.edit("Correct and label") as edit:
        exclude, healthy = state.exclude_class.id, edit.tissue_class("Healthy").id
        edit.put(state.scans[1].but(corrections=corrections, preparation="FFPE"))
        edit.put(state.alignments[1].but(landmarks=[(1, 2, 3, 4)], accepted=True))
        edit.put(Region(class_id=healthy, outline=holed, plane="slide", slide_id=1))
        edit.put(
            Region(
                class_id=exclude, outline=shapely.box(1, 1, 5, 9), plane="bscan", scan_id=2, bscan=7
            )
        )
        edit.put(
            Region(
                class_id=healthy,
                outline=shapely.box(8, 8, 40, 40),
                plane="enface",
                scan_id=3,
                origin="model",
            )
        )
    keep_case_records_and_readers(study)
    quick = recipe_named("haralick-2d")
    prepare(study, quick)
    with study.edit("Answer") as edit:
        for aided in (False, True):
            said = {"aided": aided, "suspicious": aided, "confidence": 3, "seconds": 4.5}
            edit.put(Answer(showing_id=1, reader="Reader B", **said))
    validate(study, quick, Plan(sensitivity=0.9))
    compare(study, [quick, recipe_named("scattering")])
    learning_curve(study, quick)
    scale_study(study, quick.methods[0])
    keep_model(study, model := train(study, quick, Plan(sensitivity=0.9)))
    predict_study(study, model)
    evaluate_locked(study, model)


def forget_this_computer(study):
    for table, columns in {
        "scans": ["record"],
        "slides": ["record"],
        "history": ["before", "after"],
    }.items():
        for column in columns:
            statement = f"UPDATE {table} SET {column} = replace({column}, ?, 'D:/simulated')"
            study.database.run(statement, json.dumps(str(study.folder))[1:-1])
    study.database.run("UPDATE history SET author = 'simulator'")
    for statement in (*SEAL, "VACUUM"):
        study.database.run(statement)


def main(folder):
    folder.mkdir()
    for backbone in ("resnet18", "vgg16"):
        download(backbone)
    with tempfile.TemporaryDirectory() as scratch:
        with Study(make_demo(Path(scratch) / "study", cohort=COHORT)) as study:
            use_every_kind_of_record(study)
            expected = {}
            for name, recipe in recipes():
                save_model(model := train(study, recipe), folder / "models" / f"{name}.octclf")
                found = predict_scan(study, model, PREDICTED_SCAN)
                expected[name] = found.probabilities[:, found.calls > 0].mean(axis=1).tolist()
            forget_this_computer(study)
        shutil.copytree(
            study.folder,
            folder / "study",
            ignore=shutil.ignore_patterns("cache", "backups", "truth"),
        )
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
