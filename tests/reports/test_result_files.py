import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from napari_octclf.cli.app import main
from napari_octclf.evaluation.heldout import FROC_THRESHOLDS
from napari_octclf.reports.result_files import write_results
from napari_octclf.reports.study import study_report
from napari_octclf.study.records import Answer, Arrangement, Showing, SlideRecord
from napari_octclf.study.study import Study
from napari_octclf.workflows.compare import COMPARISON_KIND, classifier_recipes, compare
from napari_octclf.workflows.validate import validate
from tests.evaluation.cohorts import random_scans
from tests.texture_study import HARALICK, make_texture_study

SECRETS = [
    "Smith",
    "Jones",
    "Ward",
    "S24",
    "_left",
    "Okafor",
    "Novak",
    "MRN77",
    "BRCA",
    "Lindqvist",
]


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    """A stored validation whose whole scans are made up, in a study that is full of names."""
    with Study(make_texture_study(tmp_path_factory.mktemp("results"))) as study:
        with study.edit("Records") as edit:
            for each in study.state.patients.values():
                clinical = {"age": str(40 + each.id), "BRCA": f"={each.id % 2}", "found": "by GP"}
                edit.put(each.but(clinical=clinical, other_ids=(f"MRN77{each.id}",)))
            for each in study.state.specimens.values():
                edit.put(each.but(notes="Sister of Ada Okafor"))
            source = study.state.scans[1].source.but(absolute="/slides/Novak HE.svs")
            edit.put(
                SlideRecord(
                    specimen_id=1,
                    name="Novak HE.svs",
                    caption="Novak L2",
                    source=source,
                    shape=(9, 9),
                )
            )
        found = validate(study, HARALICK, store=False)
        scans = random_scans({id_: id_ for id_ in study.state.scans})
        scans[1] = scans[1].but(
            not_judged="Eva Lindqvist 3.raw, beside Smith-101_left.png, is cut."
        )
        notes = ["Novak L2 of MRN771 in Ward Jones: Sister of Ada Okafor.", "See Novak HE."]
        found = found.but(scans=scans, notes=notes)
        found.keep(study)
        run = compare(study, classifier_recipes(HARALICK, ["lda", "logistic"]))
        skipped = run.comparison.but(skipped=["vgg was left out. Smith-100_left.png has moved."])
        study.results.add(COMPARISON_KIND, "", found.labels_key, run.but(comparison=skipped))
        yield study, found


def recomputed(patients, scans, lesions, areas, regions):
    healthy, outlined = scans[scans.truth == "healthy"], scans[scans.truth == "outlined"]
    lesions_found = lesions[lesions.covered >= 0.25]
    false = np.array([healthy[f"areas_at_{t}"].mean() for t in FROC_THRESHOLDS])
    found = np.array([lesions[f"found_at_{t}"].mean() for t in FROC_THRESHOLDS])
    called = regions.predicted != "Healthy"
    return {
        "lesion_sensitivity": lesions.found.mean(),
        "false_areas_per_healthy_scan": areas.scan_id.isin(healthy.scan_id).sum() / len(healthy),
        "dice": (
            2 * outlined.overlap_pixels / (outlined.lesion_pixels + outlined.scored_pixels)
        ).mean(),
        "patients_found": lesions_found.patient.nunique() / patients.diseased.sum(),
        "patients_clear": ((healthy.areas == 0) & healthy.not_judged.isna()).mean(),
        "patient_auc": roc_auc_score(patients.diseased, patients.suspicion),
        "healthy_called_or_withheld": (healthy.called_pixels + healthy.withheld_pixels).mean()
        / 1e4,
        "scans_not_judged": scans.not_judged.notna().sum(),
        "froc_score": np.mean([found[false <= rate].max() for rate in (0.25, 0.5, 1, 2, 4, 8)]),
        "subtype_right": (lesions_found.subtype == lesions_found.label).mean(),
        "region_sensitivity": called[regions.suspicious == 1].mean(),
        "region_specificity": 1 - called[regions.suspicious == 0].mean(),
        "region_accuracy": (regions.predicted == regions.label).mean(),
        "region_auc": np.mean(
            [roc_auc_score(regions.label == c, regions[f"p_{c}"]) for c in set(regions.label)]
        ),
    }


def test_every_headline_figure_comes_back_from_the_tables(validated, tmp_path):
    study, found = validated
    main(["results", str(study.folder), "--out", str(tmp_path)])
    tables = {path.stem: pd.read_csv(path) for path in tmp_path.glob("*.csv")}
    dictionary, figures = tables.pop("dictionary"), tables.pop("figures")
    overall = figures[figures.column.isna()].set_index("figure").value.to_dict()
    assert overall == pytest.approx(recomputed(**tables))
    assert overall["dice"] == pytest.approx(found.figures().whole_scans.dice.value)
    assert tables["patients"].found.mean() == pytest.approx(overall["patients_found"])

    lesions = tables["lesions"].merge(tables["scans"][["scan_id", "age"]])
    by_age = figures.query("column == 'age' and figure == 'lesion_sensitivity'").set_index("group")
    assert by_age.value["over 46.5"] == pytest.approx(lesions[lesions.age > 46.5].found.mean())

    book = pd.read_excel(tmp_path / "results.xlsx", sheet_name=None)
    for name, table in tables.items():
        assert list(table) == list(book[name]) == list(dictionary[dictionary.table == name].column)
        assert len(table) == len(book[name]) > 0
    assert set(book["patients"].BRCA) == {"=0", "=1"}, "text that looks like a formula stays text"
    assert set(book["patients"].case_found) == {"by GP"}
    plots = {path.stem for path in tmp_path.glob("*.svg")}
    assert plots == {path.stem for path in tmp_path.glob("*.png")}
    assert plots >= {"froc", "roc-patients", "lesion-sizes", "patient-flow", "comparison"}
    methods = (tmp_path / "methods.txt").read_text(encoding="utf-8")
    for said in ("12 patients", "five groups", "simulated", f"{len(lesions)} outlined lesions"):
        assert said in methods

    with pytest.raises(SystemExit, match="that vary are: age, BRCA, scanner"):
        main(["results", str(study.folder), "--out", str(tmp_path), "--by", "height"])


def all_text(path):
    """Return what can be read in a file, its metadata included."""
    if path.suffix == ".xlsx":
        with zipfile.ZipFile(path) as book:
            return " ".join(book.read(name).decode() for name in book.namelist())
    if path.suffix == ".png":
        with Image.open(path) as image:
            return str(image.info)
    return re.sub(r"base64,[^\"]*", "", path.read_text(encoding="utf-8"))


def test_no_identifier_is_in_any_coded_output(validated, tmp_path):
    study, found = validated
    folder = str(study.folder)
    main(["results", folder, "--out", str(tmp_path), "--code-patients"])
    main(["report", folder, "--out", str(tmp_path / "report.html"), "--code-patients"])
    texts = {path.name: path.name + all_text(path) for path in tmp_path.iterdir()}
    leaks = [
        (name, s) for name, text in texts.items() for s in SECRETS if s.lower() in text.lower()
    ]
    assert not leaks
    assert "Case A" in texts["patients.csv"]
    assert "vgg was left out. Scan 1 has moved." in texts["report.html"]
    named = study_report(study, found) + found.scans[1].not_judged
    assert all(secret in named for secret in SECRETS if secret != "S24"), "they could have leaked"


def test_diagnoses_alone_and_regions_alone_each_give_a_report_and_tables(validated, tmp_path):
    study, found = validated
    scans = [
        each.but(truth="diseased", lesions=(), lesion_pixels=0) if each.lesions else each
        for each in found.scans
    ]
    unsaid = [each.but(suspicious=False) for each in found.classes]
    kinds = {
        "marked anywhere": found.but(scores=(), scans=scans),
        "Which class is it?": found.but(scans=(), classes=unsaid),
    }
    for number, (said, each) in enumerate(kinds.items()):
        assert said in study_report(study, each)
        write_results(study, each, tmp_path / str(number), by=["scanner"])
        assert pd.read_csv(tmp_path / str(number) / "lesions.csv").empty
        assert len(pd.read_csv(tmp_path / str(number) / "patients.csv")) == 12


def test_the_report_has_the_readers_agreement_and_their_study(validated):
    study, found = validated
    first, second = [], []
    with study.edit("Read") as edit:
        for region in study.state.regions.values():
            ill = bool(study.state.classes[region.class_id].suspicious)
            edit.put(region.but(reader="Ann"))
            edit.mark_read(region.scan_id, "Bo")
            if region.id % 4:
                edit.put(region.but(id=0, reader="Bo"))
            first.append(ill)
            second.append(ill and bool(region.id % 4))
        edit.put(Arrangement(teacher="Ann"))
        for scan_id, ill in zip(study.state.scans, first, strict=True):
            shown = edit.put(Showing(scan_id=scan_id, method="ctsw", overlay="", suspicious=ill))
            said = {"showing_id": shown.id, "reader": "Cy", "confidence": 3, "seconds": 5}
            edit.put(Answer(aided=False, suspicious=False, **said))
            edit.put(Answer(aided=True, suspicious=ill, **said))
    html = study_report(study, found, code_patients=True)
    study.undo()
    assert f"<td>12</td><td>12</td><td>{cohen_kappa_score(first, second):.2f} (" in html
    assert re.search(rf"Cy, with overlay.*<td>\+{100 * np.mean(first):.0f} \(", html)
