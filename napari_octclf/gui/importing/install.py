"""Adds the ways to add, describe, relink and export scans to the window."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QDialog, QLineEdit, QVBoxLayout, QWidget

from napari_octclf.core.errors import MissingInfoError
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import ScanDescription
from napari_octclf.evaluation.wording import count
from napari_octclf.gui import dialogs
from napari_octclf.gui.dialogs import reporting
from napari_octclf.gui.importing.adding import FileAdder
from napari_octclf.gui.importing.form import DescribedFile, remember_scanner
from napari_octclf.gui.importing.questions import SamePersonDialog, check_move
from napari_octclf.gui.session import Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.gui.widgets import button, file_filter, label, row
from napari_octclf.gui.workspace import Workspace
from napari_octclf.importing import scan_edits
from napari_octclf.importing.folders import TABLE_SUFFIXES, bare_name
from napari_octclf.importing.patients import Answers, SamePersonError, require_distinct
from napari_octclf.importing.scan_edits import Relinked, relink
from napari_octclf.io.formats.registry import SCAN_SUFFIXES
from napari_octclf.io.slides import SLIDE_SUFFIXES
from napari_octclf.io.writers import write_scan
from napari_octclf.study.edit import tidy_name
from napari_octclf.study.records import ScanRecord
from napari_octclf.study.sources import ScanHandle, SourceError
from napari_octclf.study.study import Study


def edit_scan(
    parent: QWidget, desk: JobDesk, study: Study, scan_id: int, fields: Sequence[str] = ()
) -> None:
    """Open a scan's description, with the fields that a result needs marked."""
    scan = study.state.scans[scan_id]

    def show(stated: ScanDescription) -> None:
        dialog = ScanDialog(parent, desk, study, scan, stated)
        dialog.open()
        dialog.described.form.ask_for(fields)

    desk.run("Reading the file", lambda p: scan_edits.stated_part(study, scan, p), show)


class ScanDialog(QDialog):
    def __init__(
        self,
        parent: QWidget,
        desk: JobDesk,
        study: Study,
        scan: ScanRecord,
        stated: ScanDescription,
    ) -> None:
        super().__init__(parent)
        self._desk, self._study, self._scan = desk, study, scan
        state = study.state
        self.setWindowTitle("Describe the scan")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.patient = QLineEdit(state.patient_of(scan).name)
        self.specimen = QLineEdit(state.specimens[scan.specimen_id].name)
        self.preparation = QLineEdit(scan.preparation or "")
        self.described = DescribedFile(desk.jobs)
        self._alike = scan_edits.described_alike(state, scan)
        others = count(len(self._alike), "other scan")
        self.all_alike = QCheckBox(f"Read the same way: the {others} described like this one")
        self._apply = button("Apply", self._reread, primary=True)
        owner = (label("Patient"), self.patient, label("Specimen"), self.specimen)
        layout = QVBoxLayout(self)
        layout.addWidget(label(scan.name, "heading"))
        layout.addWidget(row(*owner, label("Preparation"), self.preparation))
        layout.addWidget(self.described, 1)
        layout.addWidget(self.all_alike)
        layout.addWidget(row(None, button("Cancel", self.reject), self._apply))
        self.all_alike.setVisible(bool(self._alike))
        self.resize(600, 680)
        self.described.judged.connect(lambda: self._apply.setEnabled(self.described.ready))
        self.finished.connect(self.described.stop)
        self.described.form.scanner.setEditText(scan.scanner or "")
        self.described.show_file(study.locate(scan.source), stated)

    def _reread(self) -> None:
        study, wanted = self._study, self.described.form.value()
        scans = [self._scan, *(self._alike if self.all_alike.isChecked() else ())]

        def work(progress: Progress) -> list[scan_edits.Reread]:
            return scan_edits.reread(study, scans, wanted, progress)

        job = self._desk.run("Reading the scans", work, self._check_patient, key="describe")
        self.finished.connect(job.cancel)

    def _check_patient(self, pairs: list[scan_edits.Reread]) -> None:
        store = partial(self._store, pairs)
        check_move(self, self._desk, self._study, [self._scan.id], self.patient.text(), store)

    def _store(self, pairs: list[scan_edits.Reread], patient: str) -> None:
        study, form = self._study, self.described.form
        question = (
            "Read this way, it is another picture. What was drawn on it or aligned to it no "
            "longer fits, and will be removed. Undo brings it back."
        )
        lossy = scan_edits.loses_work(study.state, pairs)
        if lossy and not dialogs.confirm(self, question, "Change it"):
            return
        with study.edit("Describe a scan") as edit:
            scan_edits.redescribe(edit, pairs, form.scanner.currentText())
            scan = edit.rows(ScanRecord)[self._scan.id]
            edit.put(scan.but(preparation=tidy_name(self.preparation.text()) or None))
            scan_edits.move_scan(edit, scan.id, patient, self.specimen.text())
        remember_scanner(form.scanner.currentText(), form.value())
        self.accept()


def install(workspace: Workspace) -> None:
    session, desk = workspace.session, workspace.desk
    places = (workspace.pictures, workspace.pages)
    adder = FileAdder(session, desk, *places, workspace.slide_offered.emit)
    files, folder = partial(_choose_files, adder), partial(_choose_folder, adder)
    describe, find = partial(_describe, session, desk), partial(_relink, session, desk)

    def dropped(paths: list[Path]) -> None:
        with reporting(desk.window):
            adder.add_files(paths)

    workspace.files_dropped.connect(dropped)
    tip = "Or drop files, folders or a table of scans (a manifest) on the window."
    buttons = button("Add scans…", files, tip=tip), button("Add a folder…", folder, tip=tip)
    workspace.side.addWidget(row(*buttons))
    tip = "Its patient, axes, spacing, refractive index and intensity scale"
    describing = button("Describe this scan…", describe, tip=tip)
    workspace.steps.add("Review", describing, order=5)
    session.scan_changed.connect(lambda: describing.setEnabled(session.scan is not None))
    add = workspace.menu_bar.add_action
    add("Study", "Add scans…", files)
    add("Study", "Add a folder…", folder)
    add("Study", "Import a manifest, or a corrected one…", partial(_choose_manifest, adder))
    add("Study", "Relink moved files…", find)
    add("Study", "Export this scan as OME-TIFF…", partial(_export, session, desk, ".tif"))
    add("Study", "Export this scan as OME-Zarr…", partial(_export, session, desk, ".zarr"))
    add("Edit", "Describe this scan…", describe)
    desk.add_remedy(SourceError, "Relink…", lambda _: find())
    desk.add_remedy(MissingInfoError, "Describe the scan…", lambda error: describe(error.fields))
    desk.add_remedy(SamePersonError, "Say who is who…", partial(_ask_who_is_who, session, desk))


def _ask_who_is_who(selection: Selection, desk: JobDesk, error: SamePersonError) -> None:
    study = selection.require_study()

    def settle(answers: Answers) -> None:
        desk.run(
            "Looking for copies",
            lambda progress: require_distinct(study, progress, answers),
            lambda _: desk.say("The patients are settled. Start the job again."),
        )

    SamePersonDialog(desk.window, error.doubts, settle).open()


def _choose_files(adder: FileAdder) -> None:
    filters = file_filter(
        "Scans, slides and manifests", (*SCAN_SUFFIXES, *SLIDE_SUFFIXES, *TABLE_SUFFIXES)
    )
    adder.add_files(dialogs.open_files(adder.desk.window, "Choose scans", filters))


def _choose_folder(adder: FileAdder) -> None:
    if folder := dialogs.open_folder(adder.desk.window, "Choose a folder of scans and slides"):
        adder.add_files([folder])


def _choose_manifest(adder: FileAdder) -> None:
    if path := dialogs.open_file(
        adder.desk.window, "Choose a manifest", file_filter("Tables", TABLE_SUFFIXES)
    ):
        adder.add_files([path])


def _describe(selection: Selection, desk: JobDesk, fields: Sequence[str] = ()) -> None:
    edit_scan(desk.window, desk, selection.require_study(), selection.require_scan().id, fields)


def _relink(selection: Selection, desk: JobDesk) -> None:
    study = selection.require_study()

    def done(relinked: Relinked) -> None:
        if selection.problem.value is not None:
            selection.reopen_scan()
        if relinked.lost:
            dialogs.tell(desk.window, relinked.sentence)
        else:
            desk.say(relinked.sentence)

    if folder := dialogs.open_folder(desk.window, "Choose the folder that the files are in now"):
        desk.run("Relinking", lambda progress: relink(study, folder, progress), done)


def _export(selection: Selection, desk: JobDesk, suffix: str) -> None:
    study = selection.require_study()
    handle = ScanHandle.of(study, selection.require_scan())
    suggested = study.folder / f"{bare_name(handle.path)}-export.ome{suffix}"
    if (path := dialogs.save_file(desk.window, "Export the scan", suggested)) is None:
        return

    def write(progress: Progress) -> None:
        write_scan(path, handle.open(progress.part(0, 0.1)).scan, progress.part(0.1, 1))

    desk.run("Exporting the scan", write, lambda _: desk.say(f"Wrote {path}"))
