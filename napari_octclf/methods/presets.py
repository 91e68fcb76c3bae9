"""The papers' methods by name, and the candidates that ``auto`` chooses among."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

from pydantic import ValidationError

from napari_octclf.classifiers.classical import Logistic, Svm, SvmOrLda
from napari_octclf.classifiers.networks import Cnn3d, ConvLstm, Vgg
from napari_octclf.classifiers.pixels import PixelNetwork
from napari_octclf.classifiers.rvm import Rvm
from napari_octclf.classifiers.texton_neighbours import TextonNeighbours
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.scan import ScanKind, explain
from napari_octclf.features.bscan_texture import BscanTexture
from napari_octclf.features.ctsw import Ctsw
from napari_octclf.features.embedding import Embedding, VggTrunk
from napari_octclf.features.filters import Filters
from napari_octclf.features.haralick import Haralick
from napari_octclf.features.histogram import Histogram
from napari_octclf.features.pretrained import Backbone, weights_present
from napari_octclf.features.registry import EXTRACTORS
from napari_octclf.features.textons import Textons2d, Textons3d
from napari_octclf.features.windows import Patches
from napari_octclf.methods.method import Method, Recipe
from napari_octclf.methods.profile import ScanProfile
from napari_octclf.methods.views import (
    AveragedBscan,
    FirstImage,
    Multilayer,
    Paired,
    Scattering,
    Stack,
)

AUTO = Recipe(name="auto")
FOR_OUTLINES: Final = "dinov2-small"
# The pretrained networks that ``auto`` uses when they are there.
FOR_AUTO: tuple[Backbone, ...] = (Embedding().backbone, FOR_OUTLINES)
# Half the papers' window, for four times as many examples.
_AUTO_WINDOW_UM = 975


@dataclass(frozen=True)
class Preset:
    """A recipe with what the window says about it."""

    recipe: Recipe
    title: str
    summary: str


def _preset(title: str, summary: str, **method: object) -> Preset:
    return Preset(Recipe.of(Method.model_validate(method)), title, summary)


_PRESETS = (
    Preset(
        AUTO,
        "Recommended",
        "Judges every pixel. Where each scan has one label, combines the papers' methods.",
    ),
    _preset(
        "Every pixel",
        "Judges every pixel from the tissue around it, near and far.",
        name="pixels",
        view=Stack(),
        extractor=Filters(),
        classifier=PixelNetwork(),
    ),
    _preset(
        "OCT with SHG",
        "Judges every pixel from the OCT, an aligned image named SHG, or both.",
        name="two-modalities",
        view=Paired(),
        extractor=Filters(),
        classifier=PixelNetwork(),
    ),
    _preset(
        "Surface texture",
        "Judges squares by the texture of the surface.",
        name="haralick-2d",
        view=FirstImage(),
        extractor=Haralick(grey=True),
        classifier=Svm(),
    ),
    _preset(
        "Texture in depth",
        "Judges squares by the texture of the top half millimetre.",
        name="haralick-3d",
        view=Multilayer(),
        extractor=Haralick(),
        classifier=SvmOrLda(),
    ),
    _preset(
        "Patterns in depth",
        "Judges squares by fine and coarse patterns in the top half millimetre.",
        name="ctsw",
        view=Multilayer(second_pass=True),
        extractor=Ctsw(),
        classifier=SvmOrLda(),
    ),
    _preset(
        "Fading of light",
        "Judges squares by how fast light fades. Needs spacing and an intensity scale.",
        name="scattering",
        view=Scattering(),
        extractor=Histogram(),
        classifier=Logistic(spearman_limit=0.5),
    ),
    _preset(
        "Cross-sections",
        "Judges cross-sections by their texture and fading.",
        name="bscan-texture",
        view=AveragedBscan(),
        extractor=BscanTexture(),
        classifier=Rvm(),
    ),
    _preset(
        "Fibres in slices",
        "Counts small patterns, such as fibres, in slices.",
        name="textons-2d",
        view=Stack(depth_um=250),
        extractor=Textons2d(),
        classifier=TextonNeighbours(),
        windows_across=2,
    ),
    _preset(
        "Fibres in 3-D",
        "Counts small patterns, such as fibres, in three dimensions.",
        name="textons-3d",
        view=Stack(depth_um=250, needs_depth=True),
        extractor=Textons3d(),
        classifier=TextonNeighbours(),
        windows_across=2,
    ),
    _preset(
        "Network for slices",
        "A network that has learnt from photographs scores each slice.",
        name="vgg",
        view=Stack(),
        extractor=VggTrunk(),
        classifier=Vgg(),
        windows_across=2,
        steps=2,
    ),
    _preset(
        "Network by depth",
        "A network that reads the en-face slices in order of depth.",
        name="conv-lstm",
        view=Stack(needs_depth=True),
        extractor=Patches(),
        classifier=ConvLstm(),
        windows_across=2,
    ),
    _preset(
        "Network for blocks",
        "A network that reads each square as a block.",
        name="cnn-3d",
        view=Stack(needs_depth=True),
        extractor=Patches(),
        classifier=Cnn3d(),
        windows_across=2,
    ),
    _preset(
        "Learnt from photos",
        "Describes squares with a network that has learnt from photographs.",
        name="embedding",
        view=Multilayer(),
        extractor=Embedding(),
        classifier=Logistic(),
        window_px=1024,
        steps=2,
    ),
)


def _from_extensions(taken: Collection[str]) -> Iterator[Preset]:
    """Give each extension's extractor the first view and classifier that go with it."""
    views = (Multilayer(), Stack(), Scattering(), AveragedBscan())
    classifiers = (Logistic(), TextonNeighbours(), Vgg(), Cnn3d())
    for name, kind in EXTRACTORS.extensions.items():
        view = next((each for each in views if each.content in kind.reads), None)
        classifier = next((each for each in classifiers if each.takes == kind.gives), None)
        if view and classifier and name.lower() not in taken:
            yield _preset(
                kind.title,
                "From an extension.",
                name=name.lower(),
                view=view,
                extractor=kind(),
                classifier=classifier,
            )


PRESETS = {preset.recipe.name: preset for preset in _PRESETS}
PRESETS |= {preset.recipe.name: preset for preset in _from_extensions(PRESETS)}


def auto_methods(
    profile: ScanProfile, one_label_each: bool, outlined: bool = False
) -> tuple[Method, ...]:
    """Return the methods that ``auto`` stands for.

    Where each scan has one label for all its tissue there is no border to learn, and windows see
    more of a tissue than a pixel does. They get a classifier that is quick to refit. B-scans
    whose lesions are ``outlined`` are also read by a pretrained network, if it is there.
    """
    if not one_label_each:
        (pixels,) = PRESETS["pixels"].recipe.methods
        if outlined and profile.kind is ScanKind.BSCAN and weights_present(FOR_OUTLINES):
            pixels = pixels.but(extractor=Filters(backbone=FOR_OUTLINES))
        return (pixels,)
    names = ["ctsw", "haralick-3d"]
    if profile.kind is ScanKind.BSCAN:
        names.append("bscan-texture")
    if profile.scaled and profile.indexed and profile.modality != "shg":
        names.append("scattering")
    if weights_present(Embedding().backbone):
        names.append("embedding")
    quick = {"classifier": Logistic(), "window_um": _AUTO_WINDOW_UM, "steps": 2}
    # Over a volume's wide field, the network's overlapping windows took as long as all the rest.
    own = {"embedding": {"steps": 1}} if profile.kind is ScanKind.VOLUME else {}
    return tuple(PRESETS[n].recipe.methods[0].but(**quick | own.get(n, {})) for n in names)


def recipe_named(name: str) -> Recipe:
    """Return a preset's recipe."""
    if (preset := PRESETS.get(name.strip().lower())) is None:
        raise OctclfError(
            f"There is no method called '{name}'. Choose one of: {', '.join(PRESETS)}."
        )
    return preset.recipe


def with_settings(recipe: Recipe, settings: Mapping[str, object]) -> Recipe:
    """Return a recipe with settings changed, such as ``{"extractor.levels": 32}``.

    A new ``extractor.name`` or ``classifier.name`` starts from that part's defaults.
    """
    if not settings:
        return recipe
    if not recipe.methods:
        raise OctclfError("auto chooses its own settings. Name a method to change them.")
    fields = recipe.methods[0].model_dump()
    for path, value in settings.items():
        *parents, name = path.strip().split(".")
        owner: Any = fields
        for parent in parents:
            owner = owner.get(parent) if isinstance(owner, dict) else None
        if not isinstance(owner, dict):
            raise OctclfError(f"There is no setting '{path}'. Write it as in extractor.levels.")
        if name == "name" and parents:
            owner.clear()
        listed = isinstance(owner.get(name), tuple) and isinstance(value, str)
        owner[name] = str(value).split(",") if listed else value
    try:
        return Recipe.of(Method.model_validate(fields))
    except ValidationError as error:
        raise OctclfError(explain(error)) from error


def leading_method(recipe: Recipe) -> Method:
    """Return the one window method that stands for a recipe, as for a table of features."""
    return (recipe.methods or PRESETS["ctsw"].recipe.methods)[0]
