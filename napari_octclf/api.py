"""The short Python interface: paths and arrays in, DataFrames and arrays out.

It runs the same jobs as the window and the command line, and its results show themselves in a
notebook.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import ValidationError

from napari_octclf.core.arrays import Array, Bytes, Floats
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import (
    Plane,
    Scan,
    ScanDescription,
    ScanKind,
    describe,
    explain,
    plane_pixel_um,
)
from napari_octclf.evaluation import wording
from napari_octclf.evaluation.figures import Figures
from napari_octclf.features import pretrained
from napari_octclf.importing import add
from napari_octclf.io.formats.binary import parse_layout
from napari_octclf.io.scans import arrange, load, read_scan
from napari_octclf.io.stored import StoredArray, sized
from napari_octclf.methods import model as model_files
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.prediction import Prediction
from napari_octclf.methods.presets import FOR_AUTO, leading_method, recipe_named, with_settings
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.reports import notebook
from napari_octclf.reports.overlays import class_overlay, legend, summary
from napari_octclf.study.placement import list_regions
from napari_octclf.study.study import Study
from napari_octclf.workflows import explore as feature_job
from napari_octclf.workflows import train as train_job
from napari_octclf.workflows import validate as validate_job
from napari_octclf.workflows.cluster import Runner
from napari_octclf.workflows.maps import compute_maps
from napari_octclf.workflows.plan import Plan, group_of
from napari_octclf.workflows.predict import SEEN_IN_TRAINING, predict_opened
from napari_octclf.workflows.shortcuts import check_shortcuts

FilePath = str | PathLike[str]
Settings = Mapping[str, object] | None
Groups = Mapping[str, Sequence[str]] | None

_SIMULATED = "These data are simulated."


@dataclass(frozen=True, eq=False, repr=False)
class OpenedScan(Scan):
    """A scan, with ``data`` as (y, x, z). ``source`` and ``stated`` are what it was opened with."""

    source: Path | Array | None = None
    stated: ScanDescription = field(default_factory=ScanDescription)

    @cached_property
    def prepared(self) -> PreparedScan:
        return PreparedScan(self)

    def __repr__(self) -> str:
        steps = ", ".join(f"{axis} {step:g} µm" for axis, step in self.spacing if step)
        return f"{self.name}: {sized(self.shape)} (y, x, z), {steps or 'spacing unknown'}"

    def _repr_html_(self) -> str:
        if self.kind is ScanKind.VOLUME:
            plane, title = Plane.BSCAN, "Middle B-scan"
            image = self.prepared.bscan(self.shape[0] // 2)
        else:
            plane, title, image = self.kind.plane, "", self.prepared.image()
        image = image[..., 0] if image.shape[2:] == (1,) else image
        shown = notebook.picture(title, image, plane_pixel_um(self.description, plane))
        return shown + notebook.sentences([repr(self), *self.notes])


def open_scan(
    source: FilePath | ArrayLike,
    *,
    axes: str | None = None,
    spacing_um: Mapping[str, float | None] | None = None,
    refractive_index: float | None = None,
    scale: str | None = None,
    db_range: tuple[float, float] | None = None,
    array: str | None = None,
    layout: str | None = None,
    modality: str | None = None,
) -> OpenedScan:
    """Open a file, a folder of slices or an array. The keywords override what a file says.

    Parameters
    ----------
    axes
        The array's axes in order, colour aside, with z as depth: ``yzx`` is a stack of B-scans.
    spacing_um
        µm per pixel, such as ``{"z": 5, "y": 10, "x": 10}``. z is optical path, as in air.
    scale
        ``db``, ``amplitude`` or ``intensity``.
    db_range
        The dB of the lowest and highest grey level of an integer export.
    array
        Which array of an NPZ, MAT or HDF5 file.
    layout
        Of a file without a header, such as ``uint16 512x1000x1024``.
    """
    stated = describe(
        axes=axes,
        spacing=spacing_um or {},
        refractive_index=refractive_index,
        scale=scale,
        db_range=db_range,
        array=array,
        layout=parse_layout(layout),
        modality=modality,
    )
    return _read(
        _path(source) if isinstance(source, str | PathLike) else np.asarray(source), stated
    )


def _path(name: FilePath) -> Path:
    return Path(name).expanduser()


def _read(source: Path | Array, stated: ScanDescription) -> OpenedScan:
    if isinstance(source, Path):
        scan = read_scan(source, stated)
    elif source.dtype.kind not in "buifc" or source.ndim < 2 or not source.size:
        raise OctclfError("That is no scan. Give a path, or an array of numbers with 2 or 3 axes.")
    else:
        name = Path("The array")
        scan = load(name, arrange(name, StoredArray(source, colour=None), stated))
    return OpenedScan(**vars(scan), source=source, stated=stated)


def _opened(scan: Scan | FilePath | ArrayLike) -> OpenedScan:
    if isinstance(scan, OpenedScan):
        return scan
    return OpenedScan(**vars(scan)) if isinstance(scan, Scan) else open_scan(scan)


@dataclass(frozen=True, eq=False, repr=False)
class ScanMaps:
    """Maps on the scan's (y, x) grid. One that the scan does not allow is ``None``.

    Attributes
    ----------
    surface
        The index along z of the tissue's surface; NaN where there is none.
    tissue
        1 on tissue and 0 elsewhere.
    multilayer
        (y, x, 3): first intensity, half-intensity depth and standard deviation.
    attenuation
        In mm⁻¹; NaN where no fit is valid.
    left_out
        Why a map is ``None``, by its name.
    """

    pixel_um: tuple[float, float] | None
    left_out: dict[str, str]
    notes: tuple[str, ...]
    surface: Floats | None = None
    tissue: Bytes | None = None
    multilayer: Floats | None = None
    attenuation: Floats | None = None

    def __repr__(self) -> str:
        made = [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]
        return "\n".join([f"Maps: {', '.join(made)}", *self._remarks()])

    def _remarks(self) -> list[str]:
        return [*(f"No {name}: {why}" for name, why in self.left_out.items()), *self.notes]

    def _repr_html_(self) -> str:
        shown = {"Surface, z": self.surface, "Tissue": self.tissue}
        if self.multilayer is not None:
            titles = ("First intensity", "Half-intensity depth", "Standard deviation")
            shown |= zip(titles, np.moveaxis(self.multilayer, 2, 0), strict=True)
        shown["Attenuation, mm⁻¹"] = self.attenuation
        return "".join(
            notebook.picture(title, values, self.pixel_um, "viridis")
            for title, values in shown.items()
            if values is not None
        ) + notebook.sentences(self._remarks())


def maps(scan: Scan | FilePath | ArrayLike) -> ScanMaps:
    """Return a scan's surface, tissue, multilayer and attenuation maps."""
    scan = _opened(scan)
    found = compute_maps(scan.prepared)
    # Copies, since predictions on this scan go on using the originals.
    arrays = {name: array.copy() for name, array in found.arrays.items()}
    left_out = {name: str(why) for name, why in found.left_out.items()}
    return ScanMaps(plane_pixel_um(scan.description, Plane.ENFACE), left_out, found.notes, **arrays)


class OpenedStudy(Study):
    """A study, to be used in a ``with`` block or closed with ``close``."""

    @property
    def regions(self) -> pd.DataFrame:
        """One row for each region, with its patient, scan, label and area."""
        return pd.DataFrame([asdict(region) for region in list_regions(self.state)])

    def mark_suspicious(self, *names: str) -> None:
        """Say that the named classes are suspicious, and that the others are not."""
        with self.edit("Say which classes are suspicious") as edit:
            chosen = {edit.diagnosis(name).id for name in names}
            for tissue in self.state.diagnoses:
                edit.say_suspicious(tissue, tissue.id in chosen)

    def __repr__(self) -> str:
        counts = (len(self.state.patients), len(self.state.scans), len(self.state.regions))
        listed = ", ".join(map(wording.count, counts, ("patient", "scan", "region")))
        return f"Study {self.name}: {listed}{' (simulated)' * self.state.simulated}"

    def _repr_html_(self) -> str:
        return notebook.sentences([repr(self)]) + str(self.regions.to_html(max_rows=12))


def open_study(folder: FilePath) -> OpenedStudy:
    """Open a study's folder. ``import_manifest`` makes one."""
    return OpenedStudy(_path(folder))


def import_manifest(study: Study | FilePath, manifest: FilePath) -> list[str]:
    """Add every row of a manifest, or none, to a study that is made if need be. Returns notes."""
    target = study if isinstance(study, Study) else _path(study)
    return list(add.import_manifest(target, _path(manifest)).notes)


def download_weights(*networks: pretrained.Backbone) -> None:
    """Fetch pretrained weights from Hugging Face: by default those that ``auto`` uses."""
    for network in networks or FOR_AUTO:
        if network not in pretrained.PUBLISHED:
            known = ", ".join(pretrained.PUBLISHED)
            raise OctclfError(f"There is no network called '{network}'. Choose among: {known}.")
        pretrained.download(network)


@contextmanager
def _using(study: Study | FilePath) -> Iterator[Study]:
    if isinstance(study, Study):
        yield study
    else:
        with open_study(study) as opened:
            yield opened


def _recipe(method: str | Recipe, settings: Settings) -> Recipe:
    return with_settings(
        recipe_named(method) if isinstance(method, str) else method, settings or {}
    )


def _plan(study: Study, groups: Groups, fields: dict[str, Any]) -> Plan:
    joined = [
        group_of(study.state, name, [members] if isinstance(members, str) else members)
        for name, members in (groups or {}).items()
    ]
    try:
        return Plan(groups=tuple(joined), **fields)
    except ValidationError as error:
        raise OctclfError(explain(error)) from error


def feature_table(
    study: Study | FilePath,
    method: str | Recipe = "auto",
    *,
    settings: Settings = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Return a row for each labelled window: its patient, scan, label and place, then features."""
    chosen = leading_method(_recipe(method, settings))
    with _using(study) as opened:
        table = feature_job.feature_table(opened, chosen, runner=Runner(scheduler))
    leading = pd.DataFrame(table.leading_cells(), columns=feature_job.LEADING_COLUMNS)
    return pd.concat([leading, pd.DataFrame(table.values, columns=table.names or None)], axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutResult:
    """How a method did on patients that it had not seen.

    Attributes
    ----------
    predictions
        One row for each labelled region: ``patient``, ``scan``, ``label``, ``predicted``,
        ``withheld``, and a column ``p(NAME)`` for each class.
    figures
        All figures, such as ``figures.auc``, or ``figures.per_region.auc`` with its interval.
    """

    predictions: pd.DataFrame
    figures: Figures
    notes: tuple[str, ...]
    validation: validate_job.Validation

    def __repr__(self) -> str:
        return "\n".join([*wording.describe(self.figures), *self.notes])

    def _repr_html_(self) -> str:
        table = self.predictions.to_html(max_rows=12, float_format="{:.2f}".format)
        return notebook.sentences(repr(self).splitlines()) + str(table)


def validate(
    study: Study | FilePath,
    method: str | Recipe = "auto",
    *,
    groups: Groups = None,
    settings: Settings = None,
    scheduler: str | None = None,
    **plan: Any,
) -> HeldOutResult:
    """Measure how well a method does on held-out patients, and keep the result in the study.

    Parameters
    ----------
    groups
        Classes to treat as one, such as ``{"Healthy": ["Healthy"], "Cancer": ["HGS", "CC"]}``.
    settings
        Changes to the method, such as ``{"classifier.name": "trees", "window_um": 1000}``.
    scheduler
        The address of a Dask scheduler to work on.
    plan
        Options of ``octclf validate``, such as ``protocol``, ``repeats`` or ``seed``.
    """
    recipe = _recipe(method, settings)
    with _using(study) as opened:
        state, how = opened.state, _plan(opened, groups, plan)
        found = validate_job.validate(opened, recipe, how, runner=Runner(scheduler), store=False)
        try:
            found.keep(opened)
        except OctclfError as error:
            warnings.warn(f"The result was not kept in the study. {error}", stacklevel=2)
    names = [info.name for info in found.classes]
    predictions = pd.DataFrame(
        {
            "patient": state.patients[score.patient_id].name,
            "scan": state.scans[score.scan_id].name,
            "region": score.region_id,
            "label": names[score.label],
            "predicted": names[score.predicted],
            **score.model_dump(include={"withheld", "fold", "repeat"}),
            **{f"p({name})": p for name, p in zip(names, score.probabilities, strict=True)},
        }
        for score in found.scores
    )
    shortcuts = [each.sentence for each in check_shortcuts(state, found) if each.warning]
    notes = (*found.notes, *shortcuts, *[_SIMULATED] * found.simulated)
    return HeldOutResult(predictions, found.figures(), notes, found)


@dataclass(frozen=True, eq=False, repr=False)
class PaintedScan:
    """A model's verdict on every pixel, on (y, x), or on (z, x) for a B-scan."""

    prediction: Prediction

    @property
    def classes(self) -> Bytes:
        """0 is no tissue, 255 is no call, and k is the k-th of ``names``, counted from 1."""
        return self.prediction.calls

    @property
    def probabilities(self) -> Floats:
        """(class, row, column)."""
        return self.prediction.probabilities

    @property
    def names(self) -> list[str]:
        return [info.name for info in self.prediction.classes]

    @property
    def not_judged(self) -> str | None:
        """Why the scan as a whole has no result. Finding nothing on it does not clear it."""
        return self.prediction.not_judged

    @property
    def areas(self) -> pd.DataFrame:
        """The suspicious areas, most suspicious first."""
        columns = ["label", "probability", "subtype_certain", "area_mm2", "pixels", "x", "y"]
        return pd.DataFrame(summary(self.prediction)["areas"], columns=columns)

    @property
    def notes(self) -> tuple[str, ...]:
        found = self.prediction
        simulated = ["The model learnt from simulated data."] * found.simulated
        withheld = [f"No result for this scan. {found.not_judged}"] * bool(found.not_judged)
        return (*withheld, *found.notes, *[SEEN_IN_TRAINING] * found.seen, *simulated)

    def __repr__(self) -> str:
        return "\n".join([f"Prediction of {', '.join(self.names)}", *self.notes])

    def _repr_html_(self) -> str:
        found = self.prediction
        shown = notebook.picture("Prediction", class_overlay(found), found.pixel_um)
        return f"{shown}<p>{notebook.colour_key(legend(found))}</p>{notebook.sentences(self.notes)}"


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """A model that can paint scans, and be saved."""

    model: model_files.Model

    @property
    def classes(self) -> list[str]:
        return [info.name for info in self.model.classes]

    def predict(self, scan: Scan | FilePath | ArrayLike) -> PaintedScan:
        """Paint a scan. A picture with no stated axes is read like the model's own."""
        opened = _opened(scan)

        def as_bscan() -> Scan:
            source = opened.source
            return opened if source is None else _read(source, opened.stated.but(axes="zx"))

        reread = None if opened.stated.axes else as_bscan
        return PaintedScan(predict_opened(self.model, opened.prepared, reread))

    def save(self, path: FilePath) -> None:
        model_files.save_model(self.model, _path(path))

    def __repr__(self) -> str:
        card = self.model.card
        counts = (wording.count(patients, "patient") for patients in card.patients)
        listed = ", ".join(map("{} ({})".format, self.classes, counts))
        return f"{card.name} model of {listed}{', from simulated data' * card.simulated}"

    def _repr_html_(self) -> str:
        key = notebook.colour_key([(info.colour, info.name) for info in self.model.classes])
        return notebook.sentences([repr(self), *self.model.notes]) + key


def train(
    study: Study | FilePath,
    method: str | Recipe = "auto",
    *,
    groups: Groups = None,
    settings: Settings = None,
    scheduler: str | None = None,
    **plan: Any,
) -> TrainedModel:
    """Train a model on all labelled regions. The options are those of ``validate``."""
    recipe = _recipe(method, settings)
    with _using(study) as opened:
        how = _plan(opened, groups, plan)
        return TrainedModel(train_job.train(opened, recipe, how, runner=Runner(scheduler)))


def load_model(path: FilePath) -> TrainedModel:
    """Read a model file."""
    return TrainedModel(model_files.load_model(_path(path)))
