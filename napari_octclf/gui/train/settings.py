"""The Train step's choices: method, classes, operating point and, under Advanced, the rest."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import (
    QCheckBox,
    QDialog,
    QFormLayout,
    QLineEdit,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from napari_octclf.classifiers.registry import CLASSIFIERS
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Part
from napari_octclf.features.registry import EXTRACTORS
from napari_octclf.gui.layout import Steps
from napari_octclf.gui.session import Selection, Value
from napari_octclf.gui.train.hooks import Choices, chosen, remember
from napari_octclf.gui.widgets import (
    RecordForm,
    button,
    column,
    combo_box,
    label,
    literal,
    row,
    stack,
    tooltip,
)
from napari_octclf.methods.method import Method, Recipe
from napari_octclf.methods.presets import AUTO, PRESETS
from napari_octclf.methods.views import VIEWS
from napari_octclf.study.edit import name_key
from napari_octclf.study.state import State
from napari_octclf.study.study import Study
from napari_octclf.workflows.compare import classifier_recipes, quick_recipes
from napari_octclf.workflows.plan import DEFAULT_PLAN, Group, settle_groups

_CHANGED = " (changed)"


class _PartEditor(QWidget):
    """A list of the parts of one kind, over the chosen one's settings."""

    changed = Signal()
    swapped = Signal()

    def __init__(self, heading: str) -> None:
        super().__init__()
        self.kinds = combo_box()
        self.kinds.activated.connect(self._swap)
        self.form: RecordForm[Any] | None = None
        self._layout = stack(self, label(heading, "heading"), self.kinds)

    def offer(self, kinds: Iterable[type[Part]], part: Part | None = None) -> None:
        """List some kinds, and show a part. Without one, the kind on show stays if it can."""
        kinds = list(kinds)
        wanted = self.kinds.currentData() if part is None else type(part)
        self.kinds.clear()
        for kind in kinds:
            self.kinds.addItem(kind.title, kind)
        self.kinds.setCurrentIndex(kinds.index(wanted) if wanted in kinds else 0)
        if part is not None or wanted not in kinds:
            self._show(part or kinds[0]())

    def value(self) -> Any:
        return None if self.form is None else self.form.value()

    def _show(self, part: Part) -> None:
        if self.form is not None:
            self.form.hide()
            self.form.deleteLater()
        self.form = RecordForm(part)
        self.form.changed.connect(self.changed)
        self._layout.addWidget(self.form)

    def _swap(self) -> None:
        self._show(self.kinds.currentData()())
        self.swapped.emit()
        self.changed.emit()


class MethodChooser(QWidget):
    """``advanced`` is a second widget, for its owner to place."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.presets = combo_box()
        for name, preset in PRESETS.items():
            lacking = ", not installed" * bool(missing(preset.recipe))
            self.presets.addItem(f"{preset.title} ({name}{lacking})", name)
        self.presets.setMaxVisibleItems(len(PRESETS))
        self.presets.activated.connect(self._reset)
        self._summary = label(role="hint")
        stack(self, self.presets, self._summary)

        self.extractor = _PartEditor("What it measures")
        self.view = _PartEditor("What it looks at")
        self.classifier = _PartEditor("How it decides")
        self.extractor.swapped.connect(self._match_parts)
        any_method = next(p.recipe.methods[0] for p in PRESETS.values() if p.recipe.methods)
        self.windows = RecordForm(any_method, hide=("name", "view", "extractor", "classifier"))
        editors = (self.extractor, self.view, self.classifier, self.windows)
        for editor in editors:
            editor.changed.connect(self.changed)
        self._parts = column(
            *editors[:3],
            label("The squares that it judges", "heading"),
            self.windows,
            button("Reset the method", self._reset, tip="Go back to the method's own settings."),
        )
        self._automatic = label(
            "This method picks its own parts. Choose another to set them.", "hint"
        )
        self.advanced = column(self._automatic, self._parts)

    def show_recipe(self, recipe: Recipe) -> None:
        """Show a recipe, without emitting ``changed``."""
        name = recipe.name.removesuffix(_CHANGED)
        self.presets.setCurrentIndex(self.presets.findData(name))
        self._summary.setText(PRESETS[name].summary)
        self._automatic.setVisible(not recipe.methods)
        self._parts.setVisible(bool(recipe.methods))
        for method in recipe.methods[:1]:
            self.extractor.offer(EXTRACTORS, method.extractor)
            self._match_parts(method)
            self.windows.set_value(method)

    def value(self) -> Recipe:
        """Return the recipe as edited, or raise an ``OctclfError`` that says what is wrong."""
        preset = PRESETS[self.presets.currentData()].recipe
        if preset == AUTO:
            return AUTO
        method = self.windows.value().but(
            name=preset.name,
            view=self.view.value(),
            extractor=self.extractor.value(),
            classifier=self.classifier.value(),
        )
        if (method,) == preset.methods:
            return preset
        return Recipe.of(method.but(name=preset.name + _CHANGED))

    def _match_parts(self, method: Method | None = None) -> None:
        """Offer only the views and classifiers that go with the chosen features."""
        extractor = self.extractor.kinds.currentData()
        views = (view for view in VIEWS if view.content in extractor.reads)
        classifiers = (each for each in CLASSIFIERS if each.takes == extractor.gives)
        self.view.offer(views, method.view if method else None)
        self.classifier.offer(classifiers, method.classifier if method else None)

    def _reset(self) -> None:
        self.show_recipe(PRESETS[self.presets.currentData()].recipe)
        self.changed.emit()


def missing(recipe: Recipe) -> str | None:
    """Say what must be installed before a recipe can run."""
    return next(filter(None, (method.unavailable() for method in recipe.methods)), None)


class CompareDialog(QDialog):
    """Asks what to compare. ``own`` is the chosen method, which may have been changed."""

    def __init__(
        self, parent: QWidget, own: Recipe, on_done: Callable[[list[Recipe]], None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Compare methods")
        self._on_done = on_done
        self.boxes: dict[str, QCheckBox] = {}
        self.tabs = QTabWidget()
        presets = {name: preset.recipe for name, preset in PRESETS.items()} | {own.name: own}
        summaries = {name: preset.summary for name, preset in PRESETS.items()}
        self._lists = [list(presets.values())]
        self.tabs.addTab(self._offer(self._lists[0], [own, *quick_recipes()], summaries), "Methods")
        with suppress(OctclfError):
            self._lists.append(others := classifier_recipes(own))
            titles = {each.name: each.methods[0].classifier.title for each in others}
            self.tabs.addTab(
                self._offer(others, others, titles), literal(f"Classifiers for {own.name}")
            )
        start = button("Compare", self._start, primary=True)
        layout = QVBoxLayout(self)
        layout.addWidget(label("Each is tested on the same patients. Networks take minutes."))
        layout.addWidget(self.tabs)
        layout.addWidget(row(None, button("Cancel", self.reject), start))
        self.finished.connect(self.deleteLater)

    def _offer(self, recipes: list[Recipe], usual: list[Recipe], about: dict[str, str]) -> QWidget:
        form = QFormLayout(page := QWidget())
        for recipe in recipes:
            box, lacking = QCheckBox(literal(recipe.name)), missing(recipe)
            self.boxes[recipe.name] = box
            box.setEnabled(lacking is None)
            box.setChecked(lacking is None and recipe in usual)
            summary = label(lacking or about.get(recipe.name, "With your own settings."))
            summary.setWordWrap(lacking is not None)
            form.addRow(box, summary)
        return page

    def _start(self) -> None:
        offered = self._lists[self.tabs.currentIndex()]
        recipes = [each for each in offered if self.boxes[each.name].isChecked()]
        if len(recipes) < 2:
            raise OctclfError("Tick at least two.")
        self.accept()
        self._on_done(recipes)


Groups = tuple[Group, ...]

_ALL = "All classes"
_CUSTOM = "Group them myself…"


def usual_groupings(state: State) -> dict[object, Groups]:
    """Return all classes, and the healthy against the suspicious ones, joined and singly.

    A grouping keeps its key when classes are added or renamed.
    """
    singles = settle_groups(state, ())
    suspicious = [each for each in singles if state.classes[each.class_ids[0]].suspicious]
    healthy = [each for each in singles if state.classes[each.class_ids[0]].suspicious is False]
    usual: dict[object, Groups] = {"all": ()}
    if len(singles) > 2 and healthy and suspicious:
        usual["joined"] = (_joined(healthy, "Not suspicious"), _joined(suspicious, "Suspicious"))
        usual |= {(a.class_ids, b.class_ids): (a, b) for a in healthy for b in suspicious}
    return usual


def _joined(groups: Sequence[Group], name: str) -> Group:
    if len(groups) == 1:
        return groups[0]
    return Group(name=name, class_ids=tuple(each.class_ids[0] for each in groups))


def _title(groups: Groups) -> str:
    return " against ".join(group.name for group in groups) or _ALL


class GroupingDialog(QDialog):
    """A name for each class. Classes with the same name are joined; one with none is left out."""

    def __init__(
        self, parent: QWidget, state: State, groups: Groups, on_done: Callable[[Groups], None]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Group the classes")
        self._on_done = on_done
        names = {id_: group.name for group in groups for id_ in group.class_ids}
        self.names: dict[int, QLineEdit] = {}
        form = QFormLayout(self)
        form.addRow(label("Give classes the same name to join them. Clear a name to leave it out."))
        for tissue in settle_groups(state, ()):
            (id_,) = tissue.class_ids
            self.names[id_] = QLineEdit(names.get(id_, "") if groups else tissue.name)
            self.names[id_].setPlaceholderText("left out")
            form.addRow(label(f"{tissue.name} counts as"), self.names[id_])
        use = button("Use this grouping", self._use, primary=True)
        form.addRow(row(None, button("Cancel", self.reject), use))
        self.finished.connect(self.deleteLater)

    def _use(self) -> None:
        groups: dict[str, Group] = {}
        for id_, editor in self.names.items():
            if name := editor.text().strip():
                group = groups.get(name_key(name), Group(name=name, class_ids=()))
                groups[name_key(name)] = group.but(class_ids=(*group.class_ids, id_))
        if len(groups) < 2:
            raise OctclfError("There must be at least two groups to tell apart. Name another.")
        self._on_done(tuple(groups.values()))
        self.accept()


class GroupingChooser(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.groups: Groups = ()
        self._state = State()
        self._offered: list[Groups] = []
        self.choices = combo_box()
        self.choices.activated.connect(self._pick)
        self._members = label(role="hint")
        stack(self, self.choices, self._members)

    def show_groups(self, state: State, groups: Groups) -> None:
        """Show a grouping of a study's classes as they now are, without emitting ``changed``."""
        self._state, self.groups = state, groups
        self._offered = list(dict.fromkeys([*usual_groupings(state).values(), groups]))
        self.choices.clear()
        self.choices.addItems([*map(_title, self._offered), _CUSTOM])
        self.choices.setCurrentIndex(self._offered.index(self.groups))
        joined = [
            f"{g.name}: {', '.join(c.name for c in state.diagnoses if c.id in g.class_ids)}."
            for g in groups
            if len(g.class_ids) > 1
        ]
        self._members.setText(" ".join(joined))
        self._members.setVisible(bool(joined))

    def follow(self, state: State) -> None:
        """Take in an edit. One of the usual groupings follows its classes."""
        before = {groups: key for key, groups in usual_groupings(self._state).items()}
        groups = self.groups
        if groups in before:
            groups = usual_groupings(state).get(before[groups], ())
        moved = groups != self.groups
        self.show_groups(state, groups)
        if moved:
            self.changed.emit()

    def _pick(self, index: int) -> None:
        if index < len(self._offered):
            self._use(self._offered[index])
        else:
            self.choices.setCurrentIndex(self._offered.index(self.groups))
            GroupingDialog(self, self._state, self.groups, self._use).open()

    def _use(self, groups: Groups) -> None:
        self.show_groups(self._state, groups)
        self.changed.emit()


_SENSITIVITIES = (0.8, 0.9, 0.95, 0.99)


class SuspicionDialog(QDialog):
    """Asks which classes are suspicious."""

    def __init__(self, parent: QWidget, study: Study) -> None:
        super().__init__(parent)
        self.setWindowTitle("Suspicious classes")
        self._study = study
        self.boxes = {each.id: QCheckBox(literal(each.name)) for each in study.state.diagnoses}
        form = QFormLayout(self)
        form.addRow(label("Tick the classes that the model should find and mark."))
        for id_, box in self.boxes.items():
            box.setChecked(bool(study.state.classes[id_].suspicious))
            form.addRow(box)
        use = button("These are suspicious", self._use, primary=True)
        form.addRow(row(None, button("Cancel", self.reject), use))
        self.finished.connect(self.deleteLater)

    def _use(self) -> None:
        with self._study.edit("Say which classes are suspicious") as edit:
            for id_, box in self.boxes.items():
                edit.say_suspicious(self._study.state.classes[id_], box.isChecked())
        self.accept()


class TrainSettings(QObject):
    """Keeps the choices in the session and in the study as soon as they are valid."""

    def __init__(self, selection: Selection, recipe: Value[Recipe | None], steps: Steps) -> None:
        super().__init__(steps)
        self._selection, self._recipe = selection, recipe
        self.method, self.grouping = MethodChooser(), GroupingChooser()
        self.calls = combo_box()
        self.calls.addItem("Keep false alarms rare", None)
        for share in _SENSITIVITIES:
            self.calls.addItem(f"Aim to find {share:.0%} of lesions", share)
        self.calls.setToolTip(
            tooltip("Sets the threshold. Finding more (sensitivity) costs more false alarms.")
        )
        self.plan = RecordForm(DEFAULT_PLAN, hide=("groups", "sensitivity", "training_share"))
        self._problem = label(role="warning")
        self._unsaid = column(
            label("Lesions can be found only once you say what is suspicious.", "warning"),
            button(
                "Say which are suspicious…",
                lambda: SuspicionDialog(steps, self._selection.require_study()).open(),
            ),
        )

        steps.add("Train", self.method, "Method", order=10)
        steps.add("Train", column(self._unsaid, self.grouping, self.calls), "Tell apart", order=20)
        steps.add("Train", self._problem, order=25)
        advanced = column(label("How it is tested", "heading"), self.plan, self.method.advanced)
        steps.add("Train", advanced, folded=True, order=70)
        for signal in (self.method.changed, self.grouping.changed, self.plan.changed):
            signal.connect(self._keep)
        self.calls.activated.connect(self._keep)
        self._selection.study_changed.connect(self._restore)
        self._selection.state_changed.connect(self._follow_classes)
        self._restore()

    def value(self) -> Choices:
        """Return the choices, or raise an ``OctclfError`` that says what is wrong with them."""
        plan = self.plan.value()
        return Choices(
            recipe=self.method.value(),
            plan=plan.but(groups=self.grouping.groups, sensitivity=self.calls.currentData()),
        )

    def _restore(self) -> None:
        study = self._selection.study
        choices = Choices() if study is None else chosen(study)
        self.method.show_recipe(choices.recipe)
        self.grouping.show_groups(self._selection.state, choices.plan.groups)
        self.calls.setCurrentIndex(max(self.calls.findData(choices.plan.sensitivity), 0))
        self.plan.set_value(choices.plan)
        self._recipe.set(choices.recipe)
        self._warn(missing(choices.recipe))
        self._ask_if_unsaid()

    def _ask_if_unsaid(self) -> None:
        diagnoses = self._selection.state.diagnoses
        self._unsaid.setVisible(len(diagnoses) > 1 and any(c.suspicious is None for c in diagnoses))

    def _follow_classes(self) -> None:
        self._ask_if_unsaid()
        self.grouping.follow(self._selection.state)

    def _keep(self) -> None:
        try:
            choices = self.value()
            self._recipe.set(choices.recipe)
            remember(self._selection.require_study(), choices)
        except OctclfError as error:
            self._warn(str(error))
        else:
            self._warn(missing(choices.recipe))

    def _warn(self, text: str | None) -> None:
        self._problem.setText(text or "")
        self._problem.setVisible(text is not None)
