"""Whether the demo's model withholds foreign tissue: ``python -m benchmarks.honesty``."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import show
from napari_octclf.methods.prediction import NO_CALL, predict
from napari_octclf.methods.presets import AUTO
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.anatomy import DIAGNOSES, FOREIGN, HEALTHY, Lesion, tissue_code
from napari_octclf.simulation.demo import make_demo
from napari_octclf.simulation.specimens import DEMO, simulate_specimen
from napari_octclf.study.study import Study
from napari_octclf.workflows.train import train

NEW_PATIENTS = 5


def new_patients(model, tissue, lesions=lambda rng: ()):
    for seed in range(1000, 1000 + NEW_PATIENTS):
        specimen = simulate_specimen(tissue, seed, DEMO, lesions(np.random.default_rng(seed)))
        yield specimen, predict(model, PreparedScan(specimen.scan))


def no_call(model):
    shares = {
        tissue: np.mean([found.no_call_share for _, found in new_patients(model, tissue)])
        for tissue in (*DIAGNOSES, FOREIGN)
    }
    show("No call on a foreign tissue (fat)", f"{shares.pop(FOREIGN):.1%}", "at least 90%")
    show("No call on familiar tissue", f"{np.mean(list(shares.values())):.1%}", "at most 10%")
    for tissue, share in shares.items():
        show(f"  {tissue}", f"{share:.1%}")
    for size in (1500, 2200):
        patch(model, size)


def patch(model, size):
    inside = [
        np.mean(
            found.calls[(specimen.truth == tissue_code(FOREIGN)) & (found.calls > 0)] == NO_CALL
        )
        for specimen, found in new_patients(
            model, HEALTHY, lambda _: [Lesion(FOREIGN, size, (0.4, 0.5))]
        )
    ]
    show(f"No call on a {size} µm patch of fat in a healthy tube", f"{np.mean(inside):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Study(make_demo(Path(folder) / "demo")) as demo:
        trained = train(demo, AUTO)
        no_call(trained)
