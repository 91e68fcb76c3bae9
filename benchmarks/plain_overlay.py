"""How hard each simulated cohort is for a plain method: ``python -m benchmarks.plain_overlay``.

Boosted trees judge the local mean and SD of our depth layers at four scales. The cohorts are those
of ``benchmarks.overlay``.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.overlay import plain, simulated
from napari_octclf.methods.presets import AUTO
from napari_octclf.workflows.cohort import plan_cohort


def described(study):
    cohort = plan_cohort(study, study.state, AUTO)
    for scan in cohort.scans:
        read, features = scan.feature_map(cohort.pipelines[0]), []
        layers = read.cells[..., [0, 1, 3, 5, 7, 8]].astype(np.float32)
        for sigma in (1, 2, 4, 8):
            mean, square = (ndimage.gaussian_filter(layers**n, (sigma, sigma, 0)) for n in (1, 2))
            features += [mean, np.sqrt(np.abs(square - mean**2))]
        yield np.dstack(features), *map(read.at_centres, (scan.truth().diseased, read.tissue))


def measure(name, old, new):
    rng, drawn, found, dice, false = np.random.default_rng(0), [], [], [], []
    for features, ill, tissue in described(old):
        kept = tissue & (rng.random(ill.shape) < np.where(ill, 0.3, 0.05))
        drawn.append((features[kept], ill[kept]))
    trees = HistGradientBoostingClassifier(random_state=0)
    trees.fit(*map(np.concatenate, zip(*drawn, strict=True)))
    for features, ill, tissue in described(new):
        chances = trees.predict_proba(features.reshape(ill.size, -1))[:, 1].reshape(ill.shape)
        areas, _ = ndimage.label(tissue & (ndimage.gaussian_filter(chances, 1.5) > 0.7))
        called = (areas > 0) & (np.bincount(areas.ravel()) >= 25)[areas]
        lesions, count = ndimage.label(ill)
        if count:
            found.extend(ndimage.mean(called, lesions, range(1, count + 1)) >= 0.25)
            dice.append(2 * (called & ill).sum() / (called.sum() + ill.sum()))
        else:
            false.append(ndimage.label(called)[1])
    print(
        f"{name}: {sum(found)} of {len(found)} lesions; Dice {np.mean(dice):.2f}; "
        f"{np.mean(false):.2f} false areas on each healthy scan"
    )


if __name__ == "__main__":
    for name, make in (("Plain blocks", plain), ("The simulator", simulated)):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            folder = Path(temporary)
            measure(name, make(folder / "old", 24, 12, 11), make(folder / "new", 24, 20, 12))
