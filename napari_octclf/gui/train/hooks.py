"""How other parts of the window take part in validating and training."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from qtpy.QtCore import QObject, Signal

from napari_octclf.gui.workspace import Workspace
from napari_octclf.methods.method import Recipe

Check = Callable[[Recipe, Callable[[], object]], object]


class Hooks(QObject):
    """``partial`` carries what a running job hands to ``progress.on_partial``.

    Each of ``checks`` gets the recipe that is about to run, and a function to call, at once or
    later, if it may. Emit ``train_asked`` with a function to train with the step's settings and
    have that function called afterwards.
    """

    started = Signal()
    ended = Signal()
    partial = Signal(object)
    train_asked = Signal(object)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.checks: list[Check] = []

    def clear(self, recipes: Sequence[Recipe], start: Callable[[], object]) -> None:
        """Call ``start`` once every check has agreed to every recipe."""
        for recipe, check in reversed(list(product(recipes, self.checks))):
            start = partial(check, recipe, start)
        start()


def hooks(workspace: Workspace) -> Hooks:
    """Return the workspace's hooks, whichever part asks first."""
    found: Hooks | None = workspace.findChild(Hooks)
    return found or Hooks(workspace)
