"""What commands share: the options that describe a scan or a plan, and how they print."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import Progress

if TYPE_CHECKING:
    from napari_octclf.core.scan import ScanDescription
    from napari_octclf.methods.method import Recipe
    from napari_octclf.study.state import State
    from napari_octclf.workflows.plan import Plan

JsonFlag = Annotated[bool, Parameter(negative="", help="Print one JSON object and nothing else.")]


def print_json(result: object) -> None:
    print(json.dumps(result, allow_nan=False))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a progress that draws a bar on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
    from rich.progress import Progress as Bars

    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False)
    columns = (text, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Bars(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bars:
        task = bars.add_task("", total=1.0)
        yield Progress(
            lambda done, message: bars.update(task, completed=done, description=message or None)
        )


@Parameter(name="*", group="Describing a scan")
@dataclass(frozen=True, kw_only=True)
class ScanOptions:
    """What the user says about a scan, over what its file says.

    Parameters
    ----------
    axes
        The array's axes in file order; z is depth. zx is a B-scan, yx an en-face image.
    spacing
        µm per pixel, such as z=5,y=10,x=10. z is optical path, as in air.
    refractive_index
        Optical path over depth in tissue.
    scale
        db, amplitude or intensity.
    db_range
        The dB of the lowest and highest grey level of an integer export: --db-range=-10,50.
    array
        Which array of an NPZ, MAT or HDF5 file.
    layout
        Of a file without a header, such as 'uint16 512x1000x1024 big-endian offset=128'.
    modality
        Such as oct or shg.
    """

    axes: str | None = None
    spacing: str | None = None
    refractive_index: float | None = None
    scale: str | None = None
    db_range: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    array: str | None = None
    layout: str | None = None
    modality: str | None = None

    def description(self) -> "ScanDescription":
        from napari_octclf.core.scan import describe
        from napari_octclf.io.formats.binary import parse_layout

        return describe(
            axes=self.axes,
            spacing=_spacing(self.spacing) if self.spacing else {},
            refractive_index=self.refractive_index,
            scale=self.scale,
            db_range=pair(self.db_range, "db-range") if self.db_range else None,
            array=self.array,
            layout=parse_layout(self.layout),
            modality=self.modality,
        )


FROM_FILE = ScanOptions()


def pair(text: str, option: str) -> list[str]:
    """Split an option's two numbers."""
    if text.count(",") != 1:
        raise OctclfError(f"Cannot read --{option} '{text}'. Give two numbers and a comma between.")
    return text.split(",")


def _spacing(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.lower().replace(" ", "").split(",")]
    if not all(axis in ("z", "y", "x") and value for axis, _, value in pairs):
        raise OctclfError(
            f"Cannot read --spacing '{text}'. Give µm per pixel, as in z=5,y=10,x=10."
        )
    return {axis: value for axis, _, value in pairs}


Repeated = Annotated[tuple[str, ...], Parameter(negative="", consume_multiple=False)]
Prevalence = Annotated[
    float | None,
    Parameter(
        validator=validators.Number(gt=0, lt=1),
        help="The share of patients with disease, such as 0.05, for predictive values.",
    ),
]
Scheduler = Annotated[
    str | None, Parameter(help="A Dask scheduler's address. By default the work runs here.")
]


@Parameter(name="*", group="Choosing a method")
@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """A preset, and changes to it.

    Parameters
    ----------
    method
        auto, pixels, two-modalities, haralick-2d, haralick-3d, ctsw, scattering, bscan-texture,
        textons-2d, textons-3d, vgg, conv-lstm, cnn-3d or embedding. Naming vgg or embedding
        downloads their weights.
    classifier
        Another classifier for the preset, such as svm, lda, trees, mlp, logistic or rvm.
    set
        A setting, such as window_um=1000 or extractor.levels=32. Repeat it for more.
    download_weights
        Fetch ResNet-18 and DINOv2-small (135 MB, once). auto often does better with them.
    """

    method: str = "auto"
    classifier: str | None = None
    set: Repeated = ()
    download_weights: Annotated[bool, Parameter(negative="")] = False

    def recipe(self, progress: "Progress") -> "Recipe":
        from napari_octclf.features.pretrained import download
        from napari_octclf.methods.presets import FOR_AUTO, recipe_named, with_settings

        recipe = recipe_named(self.method)
        changes = [f"classifier.name={self.classifier}"] * bool(self.classifier) + list(self.set)
        recipe = with_settings(recipe, dict(map(_setting, changes)))
        for backbone in [*FOR_AUTO * self.download_weights, *recipe.backbones]:
            download(backbone, progress)
        return recipe


def _setting(change: str) -> tuple[str, str | None]:
    path, equals, value = change.partition("=")
    if not equals:
        raise OctclfError(f"Cannot read --set '{change}'. Write it as in extractor.levels=32.")
    return path, value or None


@Parameter(name="*", group="Classes and splits")
@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """What to tell apart, and how to test it.

    Parameters
    ----------
    group
        A class, or several under one name: --group Healthy --group "Cancer=HGS,Clear cell".
        By default each class stands for itself.
    leave_out
        patient, site or scanner: what the model is tested on without having seen it.
    protocol
        How patients are split: five-folds, ten-folds, leave-one-out or two-thirds. By default five
        folds, or more where 50 or more scans each have one label.
    repeats
        Runs with other seeds, or the number of two-thirds splits.
    sensitivity
        Chooses the threshold, in training, for this sensitivity, such as 0.95.
    score_proposed
        Also scores regions that a model proposed.
    seed
        The same seed gives the same result.
    """

    group: Repeated = ()
    leave_out: str = "patient"
    protocol: str = "default"
    repeats: int | None = None
    sensitivity: float | None = None
    score_proposed: Annotated[bool, Parameter(negative="")] = False
    seed: int = 0

    def plan(self, state: "State") -> "Plan":
        from pydantic import ValidationError

        from napari_octclf.core.scan import explain
        from napari_octclf.workflows.plan import Plan, group_of

        named = [text.partition("=") for text in self.group]
        groups = [group_of(state, name, of.split(",") if of else [name]) for name, _, of in named]
        fields = {name: value for name, value in vars(self).items() if name != "group"}
        try:
            return Plan(groups=tuple(groups), **fields)
        except ValidationError as error:
            raise OctclfError(explain(error)) from error


AUTO_METHOD = MethodOptions()
USUAL_PLAN = PlanOptions()
