"""Compiling ahead of time. The compiled kernels are kept on disk, so it is needed only once."""

import tempfile
from dataclasses import replace
from pathlib import Path

from napari_octclf.methods.model import load_model
from napari_octclf.simulation.anatomy import HEALTHY
from napari_octclf.simulation.cohort import DEMO_COHORT, CohortDesign
from napari_octclf.simulation.demo import DEMO_MODEL, make_demo
from napari_octclf.study.study import Study
from napari_octclf.workflows.predict import predict_scan


def compile_kernels() -> None:
    """Simulate, open and paint one small volume."""
    cohort = CohortDesign({HEALTHY: 1}, replace(DEMO_COHORT.scanner, shape=(128, 128, 96)))
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Study(make_demo(Path(folder), cohort=cohort)) as study,
    ):
        predict_scan(study, load_model(DEMO_MODEL), next(iter(study.state.scans)))
