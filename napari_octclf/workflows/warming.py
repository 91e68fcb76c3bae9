"""Compiling ahead of time. The compiled kernels are kept on disk, so it is needed only once."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_octclf.core.scan import Scan
from napari_octclf.methods.model import load_model
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.simulation.anatomy import HEALTHY
from napari_octclf.simulation.cohort import CohortDesign
from napari_octclf.simulation.demo import DEMO_MODEL, make_demo
from napari_octclf.simulation.specimens import DEMO
from napari_octclf.study.sources import ScanHandle
from napari_octclf.study.study import Study
from napari_octclf.workflows.maps import compute_maps
from napari_octclf.workflows.predict import predict_scan


def compile_kernels() -> None:
    """Simulate, open and paint one small volume, then map it as large files of each type lie."""
    cohort = CohortDesign({HEALTHY: 1}, replace(DEMO, shape=(128, 128, 96)))
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Study(make_demo(Path(folder), cohort=cohort)) as study,
    ):
        (record,) = study.state.scans.values()
        predict_scan(study, load_model(DEMO_MODEL), record.id)
        scan = ScanHandle.of(study, record).open().scan
    bscans = np.asarray(scan.data).transpose(0, 2, 1).copy()
    for values in (bscans, bscans * np.uint16(257), bscans / np.float32(4)):
        said = scan.description.but(db_range=None) if values.dtype.kind == "f" else scan.description
        compute_maps(PreparedScan(Scan(values.transpose(0, 2, 1), said, scan.name)))
