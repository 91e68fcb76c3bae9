"""The prediction on the panes, and the controls for how it shows."""

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider, QVBoxLayout, QWidget

from napari_octclf.core.arrays import Bytes, Floats
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import Plane
from napari_octclf.gui.panes.canvas import Layer
from napari_octclf.gui.panes.keys import ColourBar, Legend
from napari_octclf.gui.tasks import Follower
from napari_octclf.gui.widgets import combo_box, label, row
from napari_octclf.gui.workspace import Workspace

if TYPE_CHECKING:
    from napari_octclf.methods.prediction import Prediction

ITEM = "prediction"
_CLASSES, _SUSPICION, _NOTHING = "classes", "suspicion", "nothing"
# How deep the colour of a column of tissue is drawn on a B-scan.
_BAND_UM = 500


def _render(prediction: "Prediction", choice: str | int) -> tuple[Bytes, Legend | ColourBar]:
    from napari_octclf.jobs import overlays

    caveats = ["seen in training"] * prediction.seen + ["simulated"] * prediction.simulated
    if choice == _CLASSES:
        warning = [("#000000", f"Model: {', '.join(caveats)}")] * bool(caveats)
        return overlays.class_overlay(prediction), [*overlays.legend(prediction), *warning]
    values, name = None, "suspicious tissue"
    if isinstance(choice, int):
        values, name = prediction.probabilities[choice], prediction.classes[choice].name
    title = ", ".join([f"Probability of {name}", *caveats])
    bar = ColourBar(overlays.PROBABILITY_COLORMAP, (0.0, 1.0), title)
    return overlays.probability_overlay(prediction, values), bar


def _band(colours: Bytes, surface: Floats, depth_px: int, height: int) -> Bytes:
    """Return a B-scan's overlay: each column in its en-face colour, from the surface down."""
    below = np.arange(height)[:, None] - np.nan_to_num(surface, nan=height)
    return np.asarray(colours * ((below >= 0) & (below < depth_px))[..., None])


class OverlayControls(QWidget):
    """Draws ``session.prediction``, and publishes the picture as ``session.overlay``."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._session = workspace, workspace.session
        self._follower = Follower(self._session.jobs)
        self._key: Legend | ColourBar | None = None
        self.choice = combo_box()
        self.opacity = QSlider(Qt.Orientation.Horizontal)
        self.opacity.setRange(5, 100)
        self.opacity.setValue(round(100 * self._session.overlay_opacity.value))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.choice)
        layout.addWidget(row(label("Strength"), self.opacity))
        self.choice.activated.connect(self._compute)
        self.opacity.valueChanged.connect(lambda v: self._session.overlay_opacity.set(v / 100))
        self._session.model.changed.connect(self._list_choices)
        self._session.prediction.changed.connect(self._compute)
        self._session.overlay.changed.connect(self._draw)
        self._session.overlay_opacity.changed.connect(self._draw)
        workspace.bscan.frame_changed.connect(self._draw_bscan)
        self._session.surface_changed.connect(self._draw_bscan)

    def _list_choices(self) -> None:
        model = self._session.model.value
        classes = () if model is None else model.classes
        self.choice.clear()
        self.choice.addItem("Show the predicted class", _CLASSES)
        if 1 < sum(info.suspicious for info in classes) < len(classes):
            self.choice.addItem("Probability of suspicious tissue", _SUSPICION)
        for index, info in enumerate(classes):
            self.choice.addItem(f"Probability of {info.name}", index)
        self.choice.addItem("Hide the overlay", _NOTHING)

    def _compute(self) -> None:
        prediction, choice = self._session.prediction.value, self.choice.currentData()
        if prediction is None or choice == _NOTHING:
            self._follower.cancel()
            self._session.overlay.set(None)
            return

        def work(_: Progress) -> tuple[Bytes, Legend | ColourBar]:
            return _render(prediction, choice)

        self._follower.request("Painting", work, self._publish)

    def _publish(self, result: tuple[Bytes, Legend | ColourBar]) -> None:
        picture, self._key = result
        self._session.overlay.set(picture)

    def _layer(self, picture: Bytes) -> Layer:
        return Layer(picture, opacity=self._session.overlay_opacity.value)

    def _draw(self) -> None:
        picture, scan = self._session.overlay.value, self._session.scan
        if picture is None or scan is None:
            self._workspace.enface.put(ITEM)
            self._workspace.bscan.put(ITEM)
            return
        pane = self._workspace.bscan if scan.plane is Plane.BSCAN else self._workspace.enface
        key = self._key if self._session.overlay_opacity.value else None
        pane.put(ITEM, self._layer(picture), key=key, prediction=True)
        self._draw_bscan()

    def _draw_bscan(self) -> None:
        session, pane = self._session, self._workspace.bscan
        picture, prepared, frame = session.overlay.value, session.prepared, pane.frame
        if picture is None or prepared is None or session.surface is None or frame is None:
            return
        if prepared.scan.plane is None and frame.bscan is not None:
            depth_px = prepared.depth_px(_BAND_UM)
            band = _band(
                picture[frame.bscan], session.surface[frame.bscan], depth_px, frame.shape[0]
            )
            pane.put(ITEM, self._layer(band), prediction=True)
