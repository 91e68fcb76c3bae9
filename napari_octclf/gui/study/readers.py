"""Who is reading, how well the readers agree, and settling where they do not."""

from functools import partial
from typing import Any, cast

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QHBoxLayout, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.dialogs import guarded
from napari_octclf.gui.panes.marks import Mark
from napari_octclf.gui.session import Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.widgets import (
    Column,
    Table,
    button,
    combo_box,
    label,
    row,
    set_lines,
    stack,
    tooltip,
)
from napari_octclf.gui.workspace import PaneGroup
from napari_octclf.study.edit import name_key, tidy_name
from napari_octclf.study.placement import Disagreement
from napari_octclf.workflows import readers
from napari_octclf.workflows.readers import Agreement, ReaderPair, opinions, reader_name

_BLIND = "Hide other readers' regions, the case records and the model."
_READ = "Say so even if you marked nothing: your silence then counts. Goes on to the next scan."
_MEANING = (
    "Kappa is agreement beyond chance on whether a scan holds a suspicious class: 1 is perfect and "
    "0 is chance. Dice is how far the suspicious outlines overlap, from 0 to 1. In brackets are "
    "95% intervals over patients."
)


def ask_reader(parent: QWidget, selection: Selection) -> str | None:
    """Ask for a reader's name. The first to be named may claim the regions drawn so far."""
    study = selection.require_study()
    if not (name := tidy_name(dialogs.ask_text(parent, "The reader's name:") or "")):
        return None
    if study.state.readers == [""] and study.state.regions:
        question = f"Who drew the {count(len(study.state.regions), 'region')} so far?"
        if (who := dialogs.ask_choice(parent, question, [name, "Someone else"])) is None:
            return None
        if who == name:
            with study.edit(f"Sign the regions as {name}") as edit:
                edit.rename_reader("", name)
    return next((each for each in study.state.readers if name_key(each) == name_key(name)), name)


class ReaderBar(QWidget):
    """Under the worklist. ``scan_read`` says that the reader has finished the chosen scan."""

    scan_read = Signal()

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self._selection = selection
        self.who, self.blind = combo_box(), QCheckBox("Blind")
        self.who.setMinimumWidth(165)
        self.who.setToolTip(tooltip("New regions belong to this reader."))
        self.blind.setToolTip(tooltip(_BLIND))
        self.done = button("I have read this scan", self.mark_read, tip=_READ)
        stack(self, row(self.who, self.blind), self.done)
        self.who.activated.connect(guarded(self, self._choose))
        self.blind.clicked.connect(guarded(self, self._choose))
        selection.state_changed.connect(self._show)

    def _show(self) -> None:
        study, reader = self._selection.study, self._selection.reader.value
        self.who.clear()
        self.who.addItem("No reader named", "")
        for name in sorted({*(study.state.readers if study else ()), reader} - {""}):
            self.who.addItem(f"Reader: {name}", name)
        self.who.addItem("New reader…", None)
        self.who.setCurrentIndex(self.who.findData(reader))
        self.blind.setChecked(self._selection.blind.value)
        self.done.setVisible(bool(reader))

    def _choose(self) -> None:
        reader, blind = self.who.currentData(), self.blind.isChecked()
        self._show()
        if reader is None or (blind and not reader):
            reader = ask_reader(self, self._selection)
        if reader is not None:
            self._selection.read_as(reader, blind)

    def mark_read(self) -> None:
        scan, reader = self._selection.require_scan(), self._selection.reader.value
        if not reader:
            raise OctclfError("No reader is named. Choose one under the list of scans.")
        with self._selection.require_study().edit("Mark a scan as read") as edit:
            edit.mark_read(scan.id, reader)
        self.scan_read.emit()


class AgreementPage(QWidget):
    """``settling`` carries the disagreements to step through, and the index of the first."""

    settling = Signal(list, int)

    def __init__(self, selection: Selection, desk: JobDesk) -> None:
        super().__init__()
        self._selection, self._desk = selection, desk
        self.pairs: Table[ReaderPair] = Table(
            Column("Readers", lambda pair: " and ".join(map(reader_name, pair.readers))),
            Column("Scans", lambda pair: str(pair.scans), width=8),
            Column("Patients", lambda pair: str(pair.patients), width=9),
            Column("Agreement (kappa)", lambda pair: pair.written("kappa"), width=23),
            Column("Overlap (Dice)", lambda pair: pair.written("dice"), width=21),
        )
        self.pairs.setMaximumHeight(130)
        self.places: Table[Disagreement] = Table(
            Column("Patient", self._patient, width=14), Column("The readers marked", opinions)
        )
        self.notes, self.teacher = label(role="warning"), combo_box()
        self.teacher.setMinimumWidth(330)
        self.settle = button("Settle them", partial(self._settle, None), primary=True)
        self.left = label(role="heading")
        self.left.setWordWrap(False)
        self.left.setMinimumWidth(0)
        stack(
            self,
            self.notes,
            self.pairs,
            label(_MEANING, "hint"),
            row(label("Labels that train:"), self.teacher, None),
            row(self.left, None, self.settle),
            self.places,
        )
        self.places.chosen.connect(self._settle)
        self.teacher.activated.connect(guarded(self, self._choose_teacher))
        selection.state_changed.connect(self._load)

    def _patient(self, place: Disagreement) -> str:
        state = self._selection.state
        scan = state.scans.get(place.scan_id)
        return "" if scan is None else state.patient_of(scan).name

    def showEvent(self, _: Any) -> None:
        self._load()

    def _load(self) -> None:
        if not self.isVisible():
            return
        state = self._selection.state
        self.teacher.clear()
        self.teacher.addItem("Everyone's, apart from disputed tissue", None)
        for reader in state.readers:
            self.teacher.addItem(f"Only those of {reader_name(reader)}", reader)
        teacher = state.arrangement.teacher
        self.teacher.setCurrentIndex(0 if teacher is None else self.teacher.findData(teacher))
        self.settle.setEnabled(False)
        work = partial(readers.agreement, state)
        self._desk.run("Comparing the readers", work, self._show, key="agreement")

    def _show(self, found: Agreement) -> None:
        nobody = "No scan has been read by two readers. Choose a reader under the list of scans."
        simulated = ["Simulated data"] * self._selection.state.simulated
        set_lines(self.notes, [nobody] * (not found.pairs) + found.notes + simulated)
        self.pairs.set_rows(found.pairs)
        self.places.set_rows(found.disagreements)
        self.left.setText(f"{count(len(found.disagreements), 'disagreement')} to settle")
        self.settle.setEnabled(bool(found.disagreements))

    def _settle(self, first: Disagreement | None) -> None:
        places = [*self.places.rows]
        self.settling.emit(places, 0 if first is None else places.index(first))

    def _choose_teacher(self) -> None:
        with self._selection.require_study().edit("Choose whose labels train") as edit:
            edit.amend(edit.before.arrangement, teacher=self.teacher.currentData())


class SettleBar(QWidget):
    """Above the pictures: one disagreement at a time, with a button for each reader's labels."""

    def __init__(self, selection: Selection, pictures: PaneGroup, desk: JobDesk) -> None:
        super().__init__()
        self._selection, self._pictures, self._desk = selection, pictures, desk
        self._places: list[Disagreement] = []
        self._index = 0
        self.text = label(role="warning")
        self._choices = QWidget()
        moves = (button("Back", partial(self._move, -1)), button("Skip", partial(self._move, 1)))
        stack(self, self.text, buttons := row(None, *moves, button("Stop", self.stop)))
        self._buttons = buttons
        self.hide()
        selection.study_changed.connect(self.stop)
        selection.blind.changed.connect(self.stop)
        for pane in (pictures.enface, pictures.bscan):
            pane.frame_changed.connect(self._outline)

    def start(self, places: list[Disagreement], index: int) -> None:
        self._places, self._index = places, index
        self._move(0)

    def stop(self) -> None:
        self.start([], 0)

    def _move(self, by: int) -> None:
        self._places = [p for p in self._places if p.scan_id in self._selection.state.scans]
        self.setVisible(bool(self._places))
        if self._places:
            self._index = (self._index + by) % len(self._places)
            place = self._places[self._index]
            self.text.setText(
                f"Disagreement {self._index + 1} of {len(self._places)}, dashed.  {opinions(place)}"
            )
            self._offer(place)
            self._pictures.go_to(place.scan_id, place.outline, place.bscan)
        self._outline()

    def _offer(self, place: Disagreement) -> None:
        choices = row(
            *(
                button(f"Agree with {reader_name(reader)}", partial(self._settle, reader))
                for reader in place.said
            ),
            button("Leave it out", partial(self._settle, None), tip="This tissue does not train."),
        )
        self._choices.hide()
        self._choices.deleteLater()
        self._choices = choices
        cast(QHBoxLayout, self._buttons.layout()).insertWidget(0, choices)

    def _outline(self) -> None:
        for pane in (self._pictures.enface, self._pictures.bscan):
            marks = [
                Mark(
                    place.outline.buffer(0.04 * place.outline.area**0.5),
                    "#ffffff",
                    width=3,
                    dashed=True,
                )
                for place in self._places[self._index : self._index + 1]
                if pane.frame is not None
                and (pane.frame.scan_id, pane.frame.plane) == (place.scan_id, place.plane)
                and place.bscan in (None, pane.frame.bscan)
            ]
            pane.put("disagreement", marks=marks)

    def _settle(self, reader: str | None) -> None:
        place, scan = self._places[self._index], self._selection.require_scan()
        if scan.id == place.scan_id:
            with self._selection.require_study().edit("Settle a disagreement") as edit:
                edit.put(place.settled(reader))
            del self._places[self._index]
            self._desk.say("Settled." if self._places else "Every disagreement is settled.")
        self._move(0)


def make_copy(parent: QWidget, selection: Selection, desk: JobDesk) -> None:
    study = selection.require_study()
    if not (reader := dialogs.ask_text(parent, "The name of the reader who gets the copy:")):
        return
    suggested = study.folder.parent / "Coded copy"
    if (folder := dialogs.save_file(parent, "Name the copy's folder", suggested)) is not None:
        desk.run(
            "Making the coded copy",
            partial(readers.write_coded_copy, study, folder, reader),
            lambda _: desk.say(f"Give {reader} the folder {folder}, and merge it when it is back."),
        )


def merge_copy(parent: QWidget, selection: Selection, desk: JobDesk) -> None:
    study = selection.require_study()
    if (folder := dialogs.open_folder(parent, "Choose the coded copy that came back")) is not None:
        desk.run(
            "Merging the copy",
            lambda _: readers.merge_copy(study, folder),
            lambda lines: dialogs.tell(parent, "\n".join(lines[:12])),
        )
