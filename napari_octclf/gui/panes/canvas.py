"""A napari canvas that shows named pictures. Its layers are only ever a copy of the study."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from napari.qt import QtViewer
from qtpy.QtCore import Qt

from napari_octclf.core.arrays import Floats, LazyArray

# napari counts (row, column) where the rest of the program counts (x, y).
_SWAP = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Layer:
    """A picture that is stretched over a pane's whole frame, whatever its own size.

    ``data`` is grey, RGB or RGBA, or a list of ever smaller levels of one. Colour is uint8.
    ``limits`` are the values at the ends of the colormap, and NaN is transparent.
    """

    data: LazyArray | Sequence[LazyArray]
    colormap: str = "gray"
    limits: tuple[float, float] = (0.0, 255.0)
    opacity: float = 1.0

    @property
    def finest(self) -> LazyArray:
        return self.data[0] if isinstance(self.data, Sequence) else self.data

    @property
    def pyramid(self) -> bool:
        return isinstance(self.data, Sequence) and len(self.data) > 1


def new_viewer() -> tuple[ViewerModel, QtViewer]:
    """Return a napari viewer of our own, on black, which takes no keys and no dropped files."""
    viewer = ViewerModel()
    viewer.canvas.background_color_override = "black"  # type: ignore[assignment]
    widget = QtViewer(viewer)
    widget.dims.hide()
    widget.setAcceptDrops(False)
    widget.canvas.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return viewer, widget


class Canvas:
    """Adding or removing a napari layer is slow, so layers are kept and given new data."""

    def __init__(self) -> None:
        self.viewer, self.widget = new_viewer()
        self._images: dict[tuple[str, int, bool], Image] = {}
        self._shown: dict[str, tuple[Layer, Image]] = {}

    def show(self, layers: dict[str, Layer], shape: tuple[int, int], to_world: Floats) -> None:
        """Show these pictures and no others, the first at the bottom."""
        self._shown = {name: (layer, self._image(name, layer)) for name, layer in layers.items()}
        images = [image for _, image in self._shown.values()]
        for layer, image in self._shown.values():
            affine = _SWAP @ to_world @ _stretch(layer.finest.shape, shape) @ _SWAP
            if not np.array_equal(image.affine.affine_matrix, affine):
                image.affine = affine
            _update(image, opacity=layer.opacity, contrast_limits=list(layer.limits))
            if not image.rgb and image.colormap.name != layer.colormap:
                image.colormap = layer.colormap
        stack = self.viewer.layers
        for image in stack:
            _update(image, visible=image in images)
        if [image for image in stack if image in images] != images:
            for image in images:
                stack.move(stack.index(image), len(stack))

    def _image(self, name: str, layer: Layer) -> Image:
        kind = (name, len(layer.finest.shape), layer.pyramid)
        image = self._images.get(kind)
        data: Any = layer.data if layer.pyramid else layer.finest
        if image is not None and image in self.viewer.layers:
            before, shown = self._shown.get(name, (None, None))
            if shown is image and before is not None and before.data is layer.data:
                return image
            if not layer.pyramid:
                image.data = data
                return image
            # napari works out a pyramid's levels only once, when the layer is made.
            self.viewer.layers.remove(image)
        image = self._images[kind] = Image(
            data,
            name=name,
            rgb=kind[1] == 3,
            multiscale=layer.pyramid,
            contrast_limits=layer.limits,
        )
        self.viewer.add_layer(image)
        return image

    def look(self, centre: tuple[float, float], zoom: float) -> None:
        """Put a world (x, y) in the middle, at ``zoom`` screen pixels to a world unit."""
        camera = self.viewer.scene.camera
        camera.center = (0.0, centre[1], centre[0])
        if camera.zoom == zoom:
            # A resize changes the canvas's zoom without the model's knowing.
            camera.events.zoom(value=zoom)
        camera.zoom = zoom


def _stretch(own: tuple[int, ...], frame: tuple[int, int]) -> Floats:
    down, across = frame[0] / own[0], frame[1] / own[1]
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def _update(image: object, **values: object) -> None:
    # napari redraws on every assignment, even of the same value.
    for name, value in values.items():
        if getattr(image, name) != value:
            setattr(image, name, value)
