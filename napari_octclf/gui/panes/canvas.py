"""A napari canvas that shows named pictures. Its layers are only ever a copy of the study."""

from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from napari.qt import QtViewer
from qtpy.QtCore import Qt

from napari_octclf.core.arrays import Array, Floats

# napari counts (row, column) where the rest of the program counts (x, y).
_SWAP = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class Layer:
    """A picture that is stretched over a pane's frame, whatever its own size.

    ``data`` is grey, RGB or RGBA, and colour is uint8. ``limits`` are the values at the ends of the
    colormap, and NaN is transparent. ``box`` holds the frame's (rows, columns) that it covers, if
    not all.
    """

    data: Array
    colormap: str = "gray"
    limits: tuple[float, float] = (0.0, 255.0)
    opacity: float = 1.0
    box: tuple[slice, slice] | None = None

    def to_frame(self, shape: tuple[int, int]) -> Floats:
        """Return the matrix that carries its own (x, y, 1) to those of a frame of that shape."""
        box = self.box or (slice(None), slice(None))
        rows, columns = (range(length)[part] for length, part in zip(shape, box, strict=True))
        down, across = len(rows) / self.data.shape[0], len(columns) / self.data.shape[1]
        left, top = columns.start + (across - 1) / 2, rows.start + (down - 1) / 2
        return np.array([[across, 0, left], [0, down, top], [0, 0, 1]])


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
        self._images: dict[tuple[str, bool], Image] = {}

    def show(self, layers: dict[str, Layer], shape: tuple[int, int], to_world: Floats) -> None:
        """Show these pictures and no others, the first at the bottom."""
        images = [self._image(name, layer) for name, layer in layers.items()]
        for layer, image in zip(layers.values(), images, strict=True):
            affine = _SWAP @ to_world @ layer.to_frame(shape) @ _SWAP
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
        kind = (name, layer.data.ndim == 3)
        image = self._images.get(kind)
        if image is None or image not in self.viewer.layers:
            image = Image(layer.data, name=name, rgb=kind[1], contrast_limits=layer.limits)
            self._images[kind] = image
            self.viewer.add_layer(image)
        elif image.data is not layer.data:
            image.data = layer.data
        return image

    def look(self, centre: tuple[float, float], zoom: float) -> None:
        """Put a world (x, y) in the middle, at ``zoom`` screen pixels to a world unit."""
        camera = self.viewer.scene.camera
        camera.center = (0.0, centre[1], centre[0])
        if camera.zoom == zoom:
            # A resize changes the canvas's zoom without the model's knowing.
            camera.events.zoom(value=zoom)
        camera.zoom = zoom


def _update(image: object, **values: object) -> None:
    # napari redraws on every assignment, even of the same value.
    for name, value in values.items():
        if getattr(image, name) != value:
            setattr(image, name, value)
