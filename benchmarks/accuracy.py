"""Held-out accuracy of presets, with default settings, on the reference and simulated cohorts.

Run with ``python -m benchmarks.accuracy [METHOD ...] [--on COHORT ...]``. On the reference files, a
preset is followed by its plain version from library calls, on the same folds. ``oct-fluid`` is read
with one label for each picture: whether any fluid is outlined. Its fluid is mostly central, so
``oct-fluid-shifted`` moves each picture sideways at random. The "methods" ``alignment`` and
``attenuation`` set ours beside SimpleITK and a plain line. With no method, every peer runs, and
every preset that has a target.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks import alignment, plain_features, scattering
from benchmarks.measure import reference_data, show
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT
from napari_octclf.core.records import content_key
from napari_octclf.core.scan import ScanKind
from napari_octclf.features import pretrained
from napari_octclf.features.embedding import resnet_stages
from napari_octclf.importing.add import import_manifest
from napari_octclf.methods import presets
from napari_octclf.methods.presets import recipe_named
from napari_octclf.simulation.cohort import PAPER_COHORT, SCATTERING_COHORT, write_cohort
from napari_octclf.study.study import Study
from napari_octclf.workflows.plan import Plan
from napari_octclf.workflows.validate import validate

REAL = ("oct-retina", "oct-fluid", "oct-fluid-shifted", "he-texture")
SIMULATED = {"simulated-scattering": SCATTERING_COHORT, "simulated-paper": PAPER_COHORT}
TARGETS = {
    ("haralick-2d", "oct-retina"): 0.86,
    ("ctsw", "he-texture"): 0.86,
    ("scattering", "simulated-scattering"): 0.9,
    ("bscan-texture", "simulated-scattering"): 0.9,
    ("embedding", "oct-retina"): 0.967,
    ("embedding", "he-texture"): 0.93,
    ("auto", "oct-retina"): 0.985,
    ("auto", "he-texture"): 0.956,
}


def shifted(path, target, rng):
    """Save a picture moved sideways by up to half its width. Its mirror image fills the gap."""
    picture = np.asarray(Image.open(path).convert("L"))
    width = picture.shape[1]
    wide = np.pad(picture, [(0, 0), (width // 2, width // 2)], "reflect")
    Image.fromarray(wide[:, rng.integers(width) :][:, :width]).save(target)
    return target


def fluid_pictures(name, folder):
    source, manifest = reference_data() / "oct-fluid", folder / f"{name}.csv"
    rng, rows = np.random.default_rng(0), []
    with (source / "manifest.csv").open() as given, manifest.open("w", newline="") as made:
        for row in csv.DictReader(given):
            scan = source / row["scan"]
            if name.endswith("shifted"):
                scan = shifted(scan, folder / f"shifted-{len(rows)}.png", rng)
            rows.append((row["patient"], scan, "zx", "Fluid" if row["regions"] else "Control"))
        csv.writer(made).writerows([("patient", "scan", "axes", "label"), *rows])
    return manifest


def open_cohort(name, folder):
    """Return the study of a cohort, which is made the first time."""
    if (folder / name).exists():
        return Study(folder / name)
    if name.startswith("oct-fluid"):
        manifest = fluid_pictures(name, folder)
    elif name in REAL:
        manifest = reference_data() / name / "manifest.csv"
    else:
        manifest = write_cohort(folder / f"{name}-files", SIMULATED[name])
    study = Study.create(folder / name)
    import_manifest(study, manifest)
    return study


def resnet(image):
    pixels = np.asarray(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR), "f4")
    return resnet_stages(pixels[None])[-1].mean(axis=(1, 2))[0]


def haralick(image):
    return plain_features.haralick(np.asarray(image.convert("L"))[..., None])


def ctsw(image):
    return plain_features.ctsw(np.atleast_3d(image))


def ctsw_of_bscan(image):
    return plain_features.ctsw(np.atleast_3d(image), "both")


def described(describe, study, scan, colour):
    def compute():
        return describe(Image.open(study.locate(scan.source)).convert("RGB" if colour else "L"))

    return study.cache.fetch(content_key(describe.__name__, scan.identity, colour), compute)


SVM, LOGISTIC = LinearSVC(dual=False), LogisticRegression(max_iter=2000)
GRID = {"C": [0.001, 0.01, 0.1, 1], "class_weight": ["balanced"]}
PLAIN = {
    "haralick-2d": ("scikit-image Haralick, PCA, linear SVM", haralick, SVM),
    "ctsw": ("PyWavelets CTSW, PCA, linear SVM", ctsw, SVM),
    "embedding": ("ResNet-18, logistic regression", resnet, LOGISTIC),
    "auto": None,
}
PEERS = {
    "alignment": lambda scratch: alignment.cores(reference_data() / "shg-he-pairs", scratch),
    "attenuation": lambda _: scattering.other_models(),
}


def mean_auc(labels, scores):
    if scores.ndim == 1:
        return roc_auc_score(labels, scores)
    return np.mean([roc_auc_score(labels == k, scores[:, k]) for k in np.unique(labels)])


def verdicts(fitted, features):
    """Return scores that are comparable between classes, where there are more than two."""
    found = fitted.decision_function(features)
    return softmax(found, axis=1) if found.ndim > 1 else found


def ranking(fitted, features, labels):
    return mean_auc(labels, verdicts(fitted, features))


def plain_version(method, study, validation):
    """Score whole images on our folds, with the cost C chosen among the training patients."""
    (title, describe, classifier), scores = PLAIN[method], validation.scores
    if describe is ctsw and validation.profile.kind is ScanKind.BSCAN:
        describe = ctsw_of_bscan
    scans, colour = [study.state.scans[each.scan_id] for each in scores], validation.profile.colour
    features = np.array([described(describe, study, scan, colour) for scan in scans])
    labels, patients, folds = np.transpose([(s.label, s.patient_id, s.fold) for s in scores])
    held_out = np.zeros((len(labels), labels.max() + 1)) if labels.max() > 1 else labels * 0.0
    for test in (folds == fold for fold in np.unique(folds)):
        reduction = make_pipeline(StandardScaler(), PCA(0.9999)).fit(features[~test])
        reduced = reduction.transform(features)
        search = GridSearchCV(classifier, GRID, scoring=ranking, cv=GroupKFold(3))
        search.fit(reduced[~test], labels[~test], groups=patients[~test])
        held_out[test] = verdicts(search.best_estimator_, reduced[test])
    show(f"  {title}: AUC", f"{mean_auc(labels, held_out):.3f}")
    ours = np.array([each.probabilities for each in scores])
    rng, own = np.random.default_rng(0), [np.flatnonzero(patients == p) for p in set(patients)]
    draws = (np.hstack([own[n] for n in rng.integers(len(own), size=len(own))]) for _ in range(400))
    ours = ours if held_out.ndim > 1 else ours[:, 1]
    gaps = [mean_auc(labels[r], ours[r]) - mean_auc(labels[r], held_out[r]) for r in draws]
    low, high = np.quantile(gaps, [0.025, 0.975])
    show("  ours less that, in 95% of resamples of the patients", f"{low:+.3f} to {high:+.3f}")


def measure(method, cohort, folder, seed):
    what, recipe = f"{method} on {cohort}", recipe_named(method)
    for backbone in (recipe if recipe.methods else recipe_named("embedding")).backbones:
        pretrained.download(backbone, SILENT)
    with open_cohort(cohort, folder) as study:
        start = time.perf_counter()
        try:
            validation = validate(study, recipe, Plan(seed=seed), store=False)
        except OctclfError as error:
            print(f"{what}: {error}")
            return
    seconds, figures = time.perf_counter() - start, validation.figures()
    auc = figures.per_region.auc
    interval = f"{auc.value:.3f} ({auc.low:.3f}–{auc.high:.3f})"
    show(f"{what}: AUC", interval, TARGETS.get((method, cohort)))
    show(f"{what}: balanced accuracy", f"{figures.balanced_accuracy:.3f}")
    withheld = sum(score.withheld for score in validation.scores) / len(validation.scores)
    show(f"{what}: regions withheld", f"{withheld:.1%}")
    show(f"{what}: time for {len(validation.scores)} regions", f"{seconds:.0f} s")
    if PLAIN.get(method) and cohort in REAL:
        with open_cohort(cohort, folder) as study:
            plain_version(method, study, validation)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*")
    parser.add_argument("--on", nargs="+", choices=[*REAL, *SIMULATED], default=REAL)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the studies and their features here")
    parser.add_argument("--no-weights", action="store_true", help="run auto as without ResNet-18")
    asked = parser.parse_args()
    if asked.no_weights:
        presets.weights_present = lambda _: False
    methods = asked.methods or [*PLAIN, *PEERS]
    runs = [(method, cohort) for method in methods if method not in PEERS for cohort in asked.on]
    runs += [run for run in TARGETS if run[1] in SIMULATED and not asked.methods]
    with tempfile.TemporaryDirectory() as scratch:
        for method, cohort in runs:
            measure(method, cohort, asked.keep or Path(scratch), asked.seed)
        for name in filter(PEERS.get, methods):
            PEERS[name](Path(scratch))


if __name__ == "__main__":
    main()
