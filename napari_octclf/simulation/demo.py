"""The demo: a study of simulated patients, ready to open."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import platformdirs

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import DRAFT, check_output, write_errors, writing
from napari_octclf.core.parallel import thread_map
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane
from napari_octclf.io.fingerprint import fingerprint, pixel_key, size_and_time
from napari_octclf.io.scans import read_scan
from napari_octclf.simulation.anatomy import (
    BENIGN,
    HEALTHY,
)
from napari_octclf.simulation.cohort import (
    DEMO_COHORT,
    SCANNER_NAME,
    SPECIMEN_NAME,
    CohortDesign,
    SimulatedPatient,
    enrol,
    patient_name,
    true_transform,
    write_files,
    write_manifest,
    write_patients,
)
from napari_octclf.study.database import STUDY_FILE
from napari_octclf.study.edit import Edit
from napari_octclf.study.records import Alignment, Region, ScanRecord, SlideRecord, Source
from napari_octclf.study.study import MODELS, SHORTCUT_FILE, UNFINISHED_DEMO, Study, is_study

# scripts/demo_model.py trains it on other simulated patients, so all of the demo's are new to it.
DEMO_MODEL = Path(__file__).with_name("demo.octclf")
_DATA, _KIND = "simulated_data", "simulated data"
_DRAFT = f"{DRAFT}simulated-"


def demo_folder(name: str = "Simulated demo") -> Path:
    """Return where a simulated study is kept unless the user names a folder."""
    return platformdirs.user_data_path("octclf", appauthor=False) / name


def is_made(folder: Path, whole: bool = True) -> bool:
    """Whether a demo can be opened and, with ``whole``, has all its patients."""
    return is_study(folder) and not (whole and (folder / UNFINISHED_DEMO).exists())


def make_demo(
    folder: Path | None = None,
    progress: Progress = SILENT,
    cohort: CohortDesign = DEMO_COHORT,
    seed: int = 0,
    whole: bool = True,
) -> Path:
    """Make what is not there yet of a simulated study, and return its folder.

    The demo proper starts with its model and the patients to predict on, so that it can be opened
    while the labelled ones are added. Without ``whole``, that is left to a later call.

    An interrupted run loses only the part that it was making. Other files are left alone.
    """
    folder = (folder or demo_folder()).resolve()
    later = cohort.labelled if cohort == DEMO_COHORT else 0
    if is_study(folder):
        _check_simulated(folder)
    else:
        with _drafting(folder) as draft:
            first = progress.part(0, 0.1 if later and whole else 1)
            patients = enrol(cohort, seed, start=later)
            write = write_files if later else write_patients
            write(draft / _DATA, patients, cohort.slides, first.part(0, 0.9))
            with Study.create(draft) as study:
                _add_patients(study, folder, patients, cohort, first.part(0.9, 1))
                if later:
                    (draft / UNFINISHED_DEMO).touch()
                    with study.edit("Name the classes") as edit:
                        for name in (*cohort.patients, *cohort.lesions):
                            _class_id(edit, name)
                    with study.keeping_model(DEMO_MODEL.name) as file:
                        shutil.copyfile(DEMO_MODEL, file)
            _move_in(draft, folder)
            (folder / SHORTCUT_FILE).touch()
            (draft / STUDY_FILE).replace(folder / STUDY_FILE)
    if whole and not is_made(folder):
        _finish(folder, cohort, seed, progress.part(0.1, 1))
    return folder


def _finish(folder: Path, cohort: CohortDesign, seed: int, progress: Progress) -> None:
    patients = enrol(cohort, seed)
    with _drafting(folder) as draft, Study(folder) as study:
        present = {patient.name for patient in study.state.patients.values()}
        missing = [each for each in patients[: cohort.labelled] if each.name not in present]
        write_files(draft / _DATA, missing, cohort.slides, progress.part(0, 0.9))
        write_manifest(draft / _DATA, patients, cohort.slides)
        _move_in(draft, folder)
        _add_patients(study, folder, missing, cohort, progress.part(0.9, 1))
        (folder / UNFINISHED_DEMO).unlink()


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as draft:
            yield Path(draft)
    for left_by_a_killed_run in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(left_by_a_killed_run, ignore_errors=True)


def _check_simulated(folder: Path) -> None:
    with Study(folder) as study:
        if not study.state.simulated:
            raise OctclfError(
                f"{folder} already holds a study that is not the demo. Choose another folder."
            )


def _move_in(draft: Path, folder: Path) -> None:
    files = (path for name in (_DATA, MODELS) for path in (draft / name).rglob("*"))
    made = sorted(path.relative_to(draft) for path in files if path.is_file())
    for path in made:
        check_output(folder / path, _KIND)
    for path in made:
        with writing(folder / path, _KIND) as output:
            (draft / path).replace(output)


def _add_patients(
    study: Study,
    home: Path,
    patients: Sequence[SimulatedPatient],
    cohort: CohortDesign,
    progress: Progress,
) -> None:
    """Add patients whose files are in the study's folder, which is or will be at ``home``."""

    def source(name: str) -> Source:
        relative = f"{_DATA}/{name}"
        return Source(
            absolute=str(home / relative),
            relative=relative,
            fingerprint=fingerprint(study.folder / relative),
            signature=size_and_time(study.folder / relative),
        )

    def described(patient: SimulatedPatient) -> ScanRecord:
        opened = read_scan(study.folder / _DATA / patient.scan_file)
        return ScanRecord(
            specimen_id=0,
            name=Path(patient.scan_file).name,
            source=source(patient.scan_file),
            description=opened.description,
            shape=opened.shape,
            pixel_key=pixel_key(opened),
            scanner=SCANNER_NAME,
            simulated=True,
        )

    scans = thread_map(described, patients, progress, "Making the study")
    last = patient_name(cohort.labelled + len(cohort.unlabelled) - 1)
    with study.edit("Make the simulated study") as edit:
        for patient, scan in zip(patients, scans, strict=True):
            scan = _add_scan(edit, patient, scan)
            if cohort.slides:
                _add_slide(edit, patient, scan, source(patient.slide_file), patient.name != last)


def _class_id(edit: Edit, name: str) -> int:
    return edit.say_suspicious(edit.tissue_class(name), name not in (HEALTHY, BENIGN)).id


def _add_scan(edit: Edit, patient: SimulatedPatient, scan: ScanRecord) -> ScanRecord:
    specimen = edit.specimen(edit.patient(patient.name), SPECIMEN_NAME)
    if patient.diagnosis:
        edit.put(specimen.but(diagnosis_id=_class_id(edit, patient.diagnosis), status="labelled"))
    scan = edit.put(scan.but(specimen_id=specimen.id))
    if patient.label and patient.diagnosis == HEALTHY:
        patient = replace(patient, outlined=True)
    elif patient.label:
        patient = replace(patient, regions=patient.regions or 1)
    for item in patient.annotations():
        class_id = _class_id(edit, str(item.label))
        region = Region(
            class_id=class_id, outline=item.outline, plane=Plane.ENFACE, scan_id=scan.id
        )
        edit.put(region.but(origin="imported"))
    return scan


def _add_slide(
    edit: Edit, patient: SimulatedPatient, scan: ScanRecord, source: Source, aligned: bool
) -> None:
    slide = edit.put(
        SlideRecord(
            specimen_id=scan.specimen_id,
            name=Path(patient.slide_file).name,
            source=source,
            shape=patient.specimen.slide.shape,
            pixel_um=patient.specimen.slide.pixel_um,
            simulated=True,
        )
    )
    alignment = Alignment(scan_id=scan.id, slide_id=slide.id)
    if aligned:
        truth = true_transform(patient.specimen)
        alignment = alignment.but(transform=truth, method="simulated", confident=True)
    edit.put(alignment)
