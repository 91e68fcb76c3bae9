"""A method is a view, an extractor and a classifier. A recipe is what a model is made from."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from napari_octclf.classifiers.base import Classifier
from napari_octclf.classifiers.registry import CLASSIFIERS
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record
from napari_octclf.features.base import Extractor
from napari_octclf.features.pretrained import Backbone
from napari_octclf.features.registry import EXTRACTORS
from napari_octclf.methods.views import VIEWS, Paired, View


class Method(Record):
    """One way from a scan's pixels to class probabilities."""

    name: str
    view: Annotated[SerializeAsAny[View], BeforeValidator(VIEWS.revive)]
    extractor: Annotated[SerializeAsAny[Extractor], BeforeValidator(EXTRACTORS.revive)]
    classifier: Annotated[SerializeAsAny[Classifier], BeforeValidator(CLASSIFIERS.revive)]
    window_um: float = Field(
        1950, gt=0, title="Window (µm)", description="Its side, where pixel spacing is known."
    )
    window_px: int = Field(
        200, ge=8, title="Window (pixels)", description="Its side, where pixel spacing is unknown."
    )
    windows_across: int = Field(
        3,
        ge=1,
        le=64,
        title="Fewest windows across a scan",
        description="On small scans the window shrinks until this many fit, so that an overlay "
        "can tell their parts apart. Single images without spacing keep their window.",
    )
    steps: int = Field(
        4,
        ge=1,
        le=16,
        title="Overlay steps per window",
        description="More steps give a finer overlay and take longer.",
    )
    coarsen: int = Field(
        1, ge=1, le=64, title="Read every nth A-line", description="Imitates a coarser scan."
    )
    levels: Literal["fixed", "cohort", "literal"] = Field(
        "fixed",
        title="Grey levels",
        description="fixed counts from the scanner's noise. cohort uses the mean and SD of the "
        "training patients, so features are extracted again in each fold. literal follows the "
        "papers: the scan's own maximum, and no correction of glare, gain or motion.",
    )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        unread = isinstance(self.view, Paired) and self.extractor.gives != "pixels"
        if unread or self.view.content not in self.extractor.reads:
            raise OctclfError(
                f"{self.extractor.title} cannot read the view '{self.view.title}'. "
                "Choose another view or other features."
            )
        if self.extractor.gives != self.classifier.takes:
            raise OctclfError(
                f"{self.classifier.title} cannot learn from {self.extractor.title}. "
                "Choose another classifier or other features."
            )
        return self

    def unavailable(self) -> str | None:
        """Say what must be installed before this can run, or ``None`` if nothing."""
        return self.extractor.unavailable() or self.classifier.unavailable()

    @property
    def backbones(self) -> list[Backbone]:
        """The pretrained networks whose weights this needs."""
        parts = (self.extractor, self.classifier)
        return [name for part in parts if (name := getattr(part, "backbone", None))]


class Recipe(Record):
    """The methods that a model may combine. With none, they are chosen to suit the study."""

    name: str
    methods: tuple[Method, ...] = ()

    @property
    def backbones(self) -> list[Backbone]:
        """The pretrained networks whose weights this needs, each once."""
        return list(dict.fromkeys(name for each in self.methods for name in each.backbones))

    @classmethod
    def of(cls, method: Method) -> Self:
        return cls(name=method.name, methods=(method,))
