"""The Label step: classes, tools, the selected region and the table of regions."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QGridLayout,
    QHBoxLayout,
    QMenu,
    QPushButton,
    QSizePolicy,
    QSlider,
    QWidget,
)

from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.label import tools
from napari_octclf.gui.label.live import LivePanel
from napari_octclf.gui.label.regions import Outlines, RegionTable
from napari_octclf.gui.label.wand import FIRST_REACH_PX
from napari_octclf.gui.layout import Menus
from napari_octclf.gui.panes.pane import Tool
from napari_octclf.gui.session import Learning, Selection, Value
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.widgets import (
    button,
    combo_box,
    label,
    literal,
    row,
    set_lines,
    stack,
    swatch,
    tooltip,
)
from napari_octclf.gui.workspace import PaneGroup, Workspace
from napari_octclf.study.drawing import require_own
from napari_octclf.study.records import Region, TissueClass
from napari_octclf.study.state import State

_SUSPICIOUS = "Suspicious tissue is what a model must find, and what it sends you to look at."
_ANSWERS = {True: "suspicious", False: "not suspicious"}
_EXCLUDE = "For artefacts and doubtful tissue. No model learns from what it covers."


def by_key(state: State) -> dict[int, TissueClass]:
    """Return the classes that have a number key. Exclude's is always 0."""
    return {**dict(enumerate(state.diagnoses[:9], start=1)), 0: state.exclude_class}


class ClassRow(QWidget):
    def __init__(self, panel: "ClassPanel", tissue: TissueClass, key: int | None) -> None:
        super().__init__()
        self.tissue, self._key = tissue, key
        self.pick = button(
            "", partial(panel.pick, tissue.id), tip=_EXCLUDE if tissue.exclude else tissue.name
        )
        self.pick.setCheckable(True)
        self.pick.setIcon(swatch(tissue.colour))
        self.pick.setProperty("role", "class")
        self.pick.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.suspicious = QComboBox()
        self.suspicious.setPlaceholderText("suspicious?")
        for answer, text in _ANSWERS.items():
            self.suspicious.addItem(text, answer)
        # As narrow as its text allows, which leaves the class room for its name.
        self.suspicious.setProperty("role", "narrow")
        self.suspicious.setFixedWidth(self.fontMetrics().horizontalAdvance(_ANSWERS[False]) + 37)
        self.suspicious.setToolTip(tooltip(_SUSPICIOUS))
        self.suspicious.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.suspicious.installEventFilter(self)
        self.suspicious.activated.connect(
            guarded(panel, lambda: panel.say_suspicious(tissue, self.suspicious.currentData()))
        )
        self.menu = QMenu(self)
        edits = [("Change the colour…", panel.recolour)]
        if not tissue.exclude:
            edits += [("Rename…", panel.rename), ("Merge into…", panel.merge)]
            edits += [("Remove…", panel.remove)]
        for text, edit in edits:
            self.menu.addAction(text, guarded(panel, partial(edit, tissue)))
        more = QPushButton("…")
        more.setFixedWidth(24)
        more.setProperty("role", "narrow")
        more.setToolTip("Rename, recolour, merge or remove")
        more.clicked.connect(lambda: self.menu.popup(more.mapToGlobal(more.rect().bottomLeft())))
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for widget in (self.pick, self.suspicious, more):
            layout.addWidget(widget, int(widget is self.pick))
        self.suspicious.setVisible(not tissue.exclude)

    def eventFilter(self, _: object, event: Any) -> bool:
        """Scrolling through the panel must not change what is suspicious."""
        if scrolled := event.type() == QEvent.Type.Wheel:
            event.ignore()
        return bool(scrolled)

    def show_count(self, regions: int) -> None:
        key = "" if self._key is None else f"{self._key}  "
        self.pick.setText(literal(f"{key}{self.tissue.name} ({regions})"))


class ClassPanel(QWidget):
    """``on_pick`` is called with a class's id after the user has chosen it."""

    def __init__(self, selection: Selection, on_pick: Callable[[int], None]) -> None:
        super().__init__()
        self._selection, self._on_pick = selection, on_pick
        self.rows: list[ClassRow] = []
        self._first = label("Add a class for each diagnosis, such as Healthy or HGS.", "hint")
        heading = row(label("Class", "heading"), None, button("Add class…", self.add))
        self._question = label(role="warning")
        self._layout = stack(self, heading, self._first, self._question)
        self._layout.setSpacing(3)
        self._selection.state_changed.connect(self._follow_state)
        self._selection.tissue.changed.connect(self._follow_choice)

    def _follow_state(self) -> None:
        state = self._selection.state
        classes = [*state.diagnoses, state.exclude_class] if state.classes else []
        if classes != [line.tissue for line in self.rows]:
            for line in self.rows:
                line.hide()
                line.deleteLater()
            keys = {tissue.id: key for key, tissue in by_key(state).items()} if classes else {}
            self.rows = [ClassRow(self, tissue, keys.get(tissue.id)) for tissue in classes]
            for line in self.rows:
                self._layout.insertWidget(self._layout.count() - 1, line)
        self._first.setVisible(not state.diagnoses)
        unsaid = ", ".join(tissue.name for tissue in state.diagnoses if tissue.suspicious is None)
        question = f"Suspicious or not: {unsaid}? Choose above, so a model knows what to find."
        set_lines(self._question, [question] * bool(unsaid))
        counts = Counter(region.class_id for region in state.regions.values())
        for line in self.rows:
            line.show_count(counts[line.tissue.id])
        self._follow_choice()

    def _follow_choice(self) -> None:
        for line in self.rows:
            line.pick.setChecked(line.tissue.id == self._selection.tissue.value)
            line.suspicious.setCurrentIndex(line.suspicious.findData(line.tissue.suspicious))

    def pick(self, class_id: int) -> None:
        self._selection.tissue.set(class_id)
        self._follow_choice()
        self._on_pick(class_id)

    def add(self) -> None:
        if (name := dialogs.ask_text(self, "Name of the new class, such as HGS:")) is not None:
            with self._selection.require_study().edit("Add a class") as edit:
                tissue = edit.tissue_class(name)
            self._selection.tissue.set(tissue.id)

    def rename(self, tissue: TissueClass) -> None:
        if (
            name := dialogs.ask_text(self, f"New name for {tissue.name}:", tissue.name)
        ) is not None:
            with self._selection.require_study().edit("Rename a class") as edit:
                edit.rename_class(tissue, name)

    def recolour(self, tissue: TissueClass) -> None:
        if (colour := dialogs.ask_colour(self, "The class's colour", tissue.colour)) is not None:
            with self._selection.require_study().edit("Recolour a class") as edit:
                edit.amend(tissue, colour=colour)

    def say_suspicious(self, tissue: TissueClass, suspicious: bool) -> None:
        try:
            with self._selection.require_study().edit("Change what is suspicious") as edit:
                edit.say_suspicious(tissue, suspicious)
        finally:
            self._follow_choice()

    def merge(self, tissue: TissueClass) -> None:
        others = {c.name: c for c in self._selection.state.classes.values() if c.id != tissue.id}
        name = dialogs.ask_choice(self, f"Give all regions of {tissue.name} to:", [*others][::-1])
        if name is not None:
            with self._selection.require_study().edit("Merge classes") as edit:
                edit.merge_class(tissue, others[name])

    def remove(self, tissue: TissueClass) -> None:
        drawn = sum(r.class_id == tissue.id for r in self._selection.state.regions.values())
        cases = self._selection.state.specimens.values()
        diagnosed = any(case.diagnosis_id == tissue.id for case in cases)
        also = ", and clear it from the case records" * diagnosed
        question = (
            f"Remove {tissue.name} and its {count(drawn, 'region')}{also}? You can undo this."
        )
        if not (drawn or diagnosed) or dialogs.confirm(self, question, "Remove"):
            with self._selection.require_study().edit("Remove a class") as edit:
                edit.delete(tissue)


_RADII_PX = (2, 160)
_WHOLE = (
    "Ticked, the region is an outline: it shows where the lesion ends. Unticked, it is a stroke, "
    "which teaches a model but is never used to judge the size of what the model finds."
)


class ToolPanel(QWidget):
    """A button and a key for each tool. The keys are QuPath's, where it has the tool."""

    def __init__(
        self, pen: tools.Pen, pictures: PaneGroup, step: Value[str], learning: Learning
    ) -> None:
        super().__init__()
        self._pen, self._pictures, self._step = pen, pictures, step
        self.select, brush = tools.Select(pen, pictures), tools.Brush(pen, 6)
        self._tools: dict[str, tuple[Tool, str]] = {
            "Brush": (brush, "B"),
            "Wand": (tools.Wand(pen, FIRST_REACH_PX), "W"),
            "Outline": (tools.Outliner(pen), "P"),
            "Square": (tools.Square(pen, lambda: learning.method), "R"),
            "Eraser": (tools.Eraser(pen, 12), "E"),
            "Split": (tools.Splitter(pen), "X"),
            "Merge": (tools.Merger(pen), "J"),
            "Select": (self.select, "M"),
        }
        self._labelling = [tool for tool, _ in self._tools.values()][:4]
        grid = QGridLayout(buttons := QWidget())
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(4)
        for place, (name, (tool, key)) in enumerate(self._tools.items()):
            widget = pictures.tool_button(name, tool)
            widget.setToolTip(tooltip(f"{tool.hint}\nKey: {key}"))
            widget.setMinimumWidth(50)
            grid.addWidget(widget, *divmod(place, 4))
        self.size_px = QSlider(Qt.Orientation.Horizontal)
        self.size_px.setMinimumWidth(50)
        self.size_px.setRange(*_RADII_PX)
        self.size_px.setToolTip("The keys [ and ] change it too")
        self.size_px.valueChanged.connect(self._resize)
        self.subtract = QCheckBox("Subtract")
        self.subtract.setToolTip("Take away from the chosen class. Holding Alt does so too.")
        self.subtract.toggled.connect(pen.subtracting.set)
        tip = "Give the chosen class to all of this scan that has no other"
        whole = button("Whole scan", pen.label_the_rest, tip=tip)
        stack(self, buttons, row(label("Size"), self.size_px, self.subtract, whole)).setSpacing(4)
        pictures.set_resting_tool("Label", brush)
        pictures.tool.changed.connect(self._follow_tool)

    def add_keys(self, menus: Menus) -> None:
        for name, (tool, key) in self._tools.items():
            menus.add_action(None, f"Label with the {name} tool", partial(self._take, tool), key)
        for text, key, factor in (("Smaller", "[", 0.75), ("Larger", "]", 1.4)):
            menus.add_action(None, f"{text} brush or wand", partial(self._scale, factor), key)

    def _take(self, tool: Tool) -> None:
        self._step.set("Label")
        self._pictures.use_tool(tool)

    def _scale(self, factor: float) -> None:
        self.size_px.setValue(round(self.size_px.value() * factor))

    def _resize(self, radius_px: int) -> None:
        if isinstance(tool := self._pictures.tool.value, tools.RoundTool):
            tool.radius.set(radius_px)

    def _follow_tool(self) -> None:
        tool = self._pictures.tool.value
        self.size_px.setEnabled(isinstance(tool, tools.RoundTool))
        if isinstance(tool, tools.RoundTool):
            self.size_px.setValue(tool.radius.value)
        self.subtract.setChecked(False)
        self.subtract.setEnabled(tool in self._labelling)
        if tool in self._labelling:
            self._pictures.set_resting_tool("Label", tool)


class SelectedRegion(QWidget):
    def __init__(self, pen: tools.Pen) -> None:
        super().__init__()
        self._pen, self._selection = pen, pen.selection
        self.tissue, self.whole = combo_box(), QCheckBox("Whole lesion")
        self.tissue.setPlaceholderText("No region")
        self.tissue.setMinimumWidth(90)
        self.tissue.setToolTip("The selected region's class")
        self.tissue.activated.connect(
            guarded(self, lambda: self.relabel(self.tissue.currentData()))
        )
        self.whole.setToolTip(tooltip(_WHOLE))
        self.whole.clicked.connect(guarded(self, self._change_strength))
        stack(self, row(self.tissue, self.whole, button("Delete", self.delete)))
        for signal in (self._selection.region.changed, self._selection.state_changed):
            signal.connect(self._follow)

    def _region(self) -> Region | None:
        return self._selection.state.regions.get(self._selection.region.value or 0)

    def _change(self, action: str, **fields: object) -> None:
        try:
            if (region := self._region()) is not None:
                self._pen.change(region, action, **fields)
        finally:
            self._follow()

    def relabel(self, class_id: int) -> None:
        if (region := self._region()) is not None and region.class_id != class_id:
            name = self._selection.state.classes[class_id].name
            self._change(f"Relabel as {name}", class_id=class_id)
            self._pen.say(f"Relabelled the selected region as {name}. Ctrl+Z takes it back.")

    def _change_strength(self) -> None:
        whole = self.whole.isChecked()
        action = "Make an outline" if whole else "Make a stroke"
        self._change(action, strength="outline" if whole else "stroke")

    def delete(self) -> None:
        if (region := self._region()) is not None:
            study = self._selection.require_study()
            require_own(region, study.reader)
            with study.edit("Delete a region") as edit:
                edit.delete(region)
            self._pen.say("Deleted the region. Ctrl+Z brings it back.")

    def _follow(self) -> None:
        region = self._region()
        self.setEnabled(region is not None)
        self.whole.setChecked(region is not None and region.strength == "outline")
        self.tissue.clear()
        if region is not None:
            for tissue in self._selection.state.classes.values():
                self.tissue.addItem(swatch(tissue.colour), tissue.name, tissue.id)
            self.tissue.setCurrentIndex(self.tissue.findData(region.class_id))


class Labelling(QObject):
    """Puts the step's parts together, and gives them their keys."""

    def __init__(
        self,
        selection: Selection,
        step: Value[str],
        learning: Learning,
        pictures: PaneGroup,
        desk: JobDesk,
    ) -> None:
        super().__init__(pictures)
        self._selection, self._step, self._pictures = selection, step, pictures
        pen = tools.Pen(selection, desk.say)
        self.outlines = Outlines(selection, pictures)
        self.classes = ClassPanel(selection, self._class_picked)
        self.tools = ToolPanel(pen, pictures, step, learning)
        self.live = LivePanel(pen, pictures, step, desk)
        self.regions = RegionTable(selection, step, desk.jobs)
        self.selected = SelectedRegion(pen)
        self.regions.flagged.connect(self.outlines.flagged.set)
        self.regions.table.chosen.connect(self._jump)

    def add_keys(self, menus: Menus) -> None:
        for key in (*range(1, 10), 0):
            text = f"Choose class {key}" if key else "Choose Exclude"
            menus.add_action(None, text, partial(self._press_number, key), str(key))
        self.tools.add_keys(menus)
        menus.add_action(None, "Learn while I label, on or off", self.live.switch.toggle, "V")
        delete = menus.add_action("Edit", "Delete what is selected", self._delete)
        delete.setShortcuts([QKeySequence("Del"), QKeySequence("Backspace")])
        shown = self.outlines.shown
        toggle = menus.add_action("View", "Show regions", lambda: shown.set(not shown.value))
        toggle.setShortcuts([QKeySequence("A"), QKeySequence("H")])
        toggle.setCheckable(True)
        toggle.setChecked(True)
        shown.changed.connect(lambda: toggle.setChecked(shown.value))
        # Nobody should label on top of regions that they cannot see.
        for signal in (self._step.changed, self._selection.state_changed):
            signal.connect(lambda: shown.set(shown.value or self._step.value == "Label"))

    def _press_number(self, key: int) -> None:
        if (tissue := by_key(self._selection.state).get(key)) is not None:
            self._step.set("Label")
            self.classes.pick(tissue.id)

    def _class_picked(self, class_id: int) -> None:
        # With a drawing tool in hand, a class is chosen for the next region and not for the last.
        if self._pictures.tool.value is self.tools.select:
            self.selected.relabel(class_id)

    def _delete(self) -> None:
        if not self._pictures.tool.value.delete() and self._step.value == "Label":
            self.selected.delete()

    def _jump(self, region: Region) -> None:
        self._pictures.use_tool(self.tools.select)
        self._pictures.go_to_region(region.id)


def install(workspace: Workspace) -> None:
    session = workspace.session
    parts = Labelling(session, session.step, session.learning, workspace.pictures, workspace.desk)
    workspace.steps.add("Label", parts.classes, order=0)
    workspace.steps.add("Label", parts.tools, order=10)
    workspace.steps.add("Label", parts.live, order=15)
    workspace.steps.add("Label", parts.regions, order=20, stretch=True)
    workspace.steps.add("Label", parts.selected, order=21)
    parts.add_keys(workspace.menu_bar)
