"""Validate and train the model that comes with the demo: python scripts/demo_model.py

Run it after changing the simulator, the optics or the pixel method. It takes a few minutes.
"""

import tempfile
from pathlib import Path

from napari_octclf.core.files import overwriting
from napari_octclf.methods.model import save_model
from napari_octclf.methods.presets import AUTO
from napari_octclf.simulation.cohort import lesion_cohort
from napari_octclf.simulation.demo import DEMO_MODEL, make_demo
from napari_octclf.study.study import Study
from napari_octclf.workflows.predict import performance
from napari_octclf.workflows.train import train
from napari_octclf.workflows.validate import validate

# The demo's own patients are those of seed 0.
SEED = 1

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Study(make_demo(Path(folder), cohort=lesion_cohort(24, 12), seed=SEED)) as study,
    ):
        validate(study, AUTO)
        model = train(study, AUTO)
    with overwriting(DEMO_MODEL) as draft:
        save_model(model, draft)
    print(*performance(model), sep="\n")
