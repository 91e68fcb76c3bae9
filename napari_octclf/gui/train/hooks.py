"""How other parts of the window take part in validating and training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from qtpy.QtCore import QObject, Signal

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record
from napari_octclf.features.pretrained import weights_present
from napari_octclf.gui import dialogs
from napari_octclf.gui.session import Learning
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.model import Model
from napari_octclf.methods.presets import AUTO, FOR_AUTO
from napari_octclf.study.study import Study
from napari_octclf.workflows.plan import DEFAULT_PLAN, Plan
from napari_octclf.workflows.train import keep_model
from napari_octclf.workflows.validate import Validation

_CHOICES = "training"


class Choices(Record):
    recipe: Recipe = AUTO
    plan: Plan = DEFAULT_PLAN


def chosen(study: Study) -> Choices:
    return study.preferences.get(_CHOICES, Choices())


def remember(study: Study, choices: Choices) -> None:
    study.preferences.set(_CHOICES, choices)


Check = Callable[[Recipe, Callable[[], object]], object]


class Hooks(QObject):
    """``partial`` carries what a running job hands to ``progress.on_partial``.

    Each of ``checks`` gets the recipe that is about to run, and a function to call, at once or
    later, if it may. Emit ``train_asked`` with a function to train with the step's settings and
    have that function called afterwards. ``busy`` holds from ``started`` to ``ended``.
    """

    started = Signal()
    ended = Signal()
    partial = Signal(object)
    train_asked = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.checks: list[Check] = []
        self.busy = False

    def clear(self, recipes: Sequence[Recipe], start: Callable[[], object]) -> None:
        """Call ``start`` once every check has agreed to every recipe."""
        for recipe, check in reversed(list(product(recipes, self.checks))):
            start = partial(check, recipe, start)
        start()


_TRAINING = "last training"


class _Training(Record):
    """The procedure that made the study's newest model. Pretrained weights change ``auto``."""

    model_key: str = ""
    choices: Choices = Choices()
    pretrained: int = 0

    @classmethod
    def of(cls, model: Model, choices: Choices) -> "_Training":
        pretrained = 0 if choices.recipe.methods else sum(map(weights_present, FOR_AUTO))
        return cls(model_key=model.key, choices=choices, pretrained=pretrained)


@dataclass(frozen=True)
class Kept:
    """A model, and why the study could not store it, if it could not."""

    model: Model
    problem: str = ""


def keep(study: Study, model: Model, choices: Choices | None = None) -> Kept:
    """Store a model, with the choices that it has just been trained with. Call it in a job."""
    try:
        keep_model(study, model)
        if choices is not None:
            study.preferences.set(_TRAINING, _Training.of(model, choices))
    except OctclfError as error:
        return Kept(model, str(error))
    return Kept(model)


def with_figures(study: Study, model: Model, choices: Choices, found: Validation) -> Kept | None:
    """Give a model the figures of a validation, if that tested the very procedure that made it."""
    same = study.preferences.get(_TRAINING, _Training()) == _Training.of(model, choices)
    if not same or model.card.labels_key != found.labels_key:
        return None
    return keep(study, replace(model, card=model.card.but(figures=found.figures())))


def use(learning: Learning, desk: JobDesk, kept: Kept) -> None:
    learning.model.set(kept.model)
    if kept.problem:
        advice = "You can use the model until the study is closed, or save it under Train."
        dialogs.tell(desk.window, f"The study could not keep the model. {kept.problem}\n\n{advice}")
