"""Saving the prediction that is on show."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.gui import dialogs
from napari_octclf.gui.widgets import button
from napari_octclf.gui.workspace import Workspace


class Exports(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._session = workspace, workspace.session
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(button("Specimen report…", self._report, tip="HTML or PDF."))
        layout.addWidget(button("GeoJSON for QuPath…", self._qupath, tip="In slide pixels."))
        layout.addWidget(button("OME-TIFF…", self._ome_tiff, tip="Probabilities and calls."))

    def _report(self) -> None:
        from napari_octclf.gui.train.export import export_specimen_report

        export_specimen_report(self._workspace)

    def _qupath(self) -> None:
        from napari_octclf.jobs.prediction_files import slide_alignments, write_qupath

        state, prediction = self._session.state, self._session.prediction.value
        found = slide_alignments(state, self._session.require_scan().id, prediction)
        slides = {f"{n}. {state.slides[a.slide_id].name}": a for n, a in enumerate(found, 1)}
        if not slides:
            raise OctclfError(
                "QuPath needs slide pixels, and this scan has no aligned slide. "
                "Align one in the Align step, or export an OME-TIFF."
            )
        name: str | None = next(iter(slides))
        if len(slides) > 1:
            name = dialogs.ask_choice(self, "For which slide?", list(slides))
        if name is not None:
            alignment = slides[name]
            self._save("geojson", lambda path: write_qupath(path, prediction, alignment))

    def _ome_tiff(self) -> None:
        from napari_octclf.jobs.prediction_files import write_ome_tiff

        prediction = self._session.prediction.value
        self._save("ome.tif", lambda path: write_ome_tiff(path, prediction))

    def _save(self, ending: str, write: Callable[[Path], None]) -> None:
        path = dialogs.save_file(
            self, "Save the prediction", f"Prediction.{ending}", f"(*.{ending})"
        )
        if path is not None:
            self._workspace.run(
                "Saving the prediction",
                lambda _: write(path),
                lambda _: self._workspace.say(f"Saved {path.name}."),
            )
