"""Copying between the study and the layers of the napari window that holds it."""

import math
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Labels, Layer, Shapes
from qtpy.QtWidgets import QWidget

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.geometry import whole_plane
from napari_octclf.core.progress import Progress
from napari_octclf.core.scan import ScanDescription, ScanKind, plane_shape
from napari_octclf.gui import dialogs, layers
from napari_octclf.gui.layers import LayerData, LayerGrid, LayerOutline
from napari_octclf.gui.session import Learning, Selection
from napari_octclf.gui.tasks import JobDesk
from napari_octclf.importing.add import add_derived
from napari_octclf.importing.manifest import Entry
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.drawing import add_unless_there
from napari_octclf.study.placement import regions_on_scan
from napari_octclf.study.records import Region, ScanRecord
from napari_octclf.workflows.maps import compute_maps

# A volume up to this size is copied into memory, since a slice at one depth reads all of its file.
_IN_MEMORY_BYTES = 2**30


class LayerExchange:
    """Copies the chosen scan to the user's layers, and the user's layers into the study."""

    def __init__(
        self,
        viewer: napari.Viewer,
        parent: QWidget,
        selection: Selection,
        learning: Learning,
        desk: JobDesk,
    ) -> None:
        self._viewer, self._parent, self._desk = viewer, parent, desk
        self._selection, self._learning = selection, learning
        # The layers that show scans of the study, with the scan's id and the layer's axes.
        self._shown: weakref.WeakKeyDictionary[Image, tuple[int, str]] = weakref.WeakKeyDictionary()
        selection.study_changed.connect(self._shown.clear)

    def send(self) -> None:
        """Add the scan with its maps, regions and prediction. They are copies."""
        record, prepared = self._selection.require_scan(), self._selection.require_prepared()
        state, found = self._selection.state, self._learning.prediction.value
        name = record.name + " (simulated)" * record.simulated
        grid = LayerGrid.of_scan(prepared.scan, "zyx")

        def work(progress: Progress) -> list[LayerData]:
            scan = prepared.scan
            if math.prod(scan.shape) * scan.data.dtype.itemsize <= _IN_MEMORY_BYTES:
                scan = replace(scan, data=np.array(scan.data[:]))
            return [
                layers.scan_layer(scan, name, grid.axes),
                *_map_layers(prepared, grid, name, progress),
                *(layers.prediction_layers(grid, name, found) if found else ()),
                *layers.region_layers(grid, name, regions_on_scan(state, record.id), state),
            ]

        def show(made: list[LayerData]) -> None:
            self._shown[layers.add_layers(self._viewer, made)[0]] = (record.id, grid.axes)

        self._desk.run("Copying to layers", work, show)

    def _choose(self, what: str, *kinds: type[Layer]) -> Any:
        offered = dict(layers.offered(self._viewer, *kinds))
        if not offered:
            raise OctclfError(f"napari has no {what} layer. Open or make one first.")
        return offered.get(dialogs.ask_choice(self._parent, "Which layer?", [*offered][::-1]) or "")

    def take_scan(self) -> None:
        """Save an Image layer in the study's folder, and add it as a scan."""
        study = self._selection.require_study()
        if (layer := self._choose("Image", Image)) is None:
            return
        if not (axes := layers.described(layer).axes):
            if not (choices := dict(layers.layouts(layer))):
                raise OctclfError(f"{layer.name} has {layer.ndim} axes. A scan has two or three.")
            asked = dialogs.ask_choice(self._parent, "What does the layer show?", [*choices])
            axes = choices.get(asked or "")
        if not axes or (patient := dialogs.ask_text(self._parent, "The patient's id:")) is None:
            return

        def work(progress: Progress) -> int:
            scan, _ = layers.scan_of(layer, ScanDescription(axes=axes))
            entry = Entry(
                patient=patient, scan=Path(layer.name), simulated="(simulated)" in layer.name
            )
            return add_derived(study, scan, entry, progress)

        def show(scan_id: int) -> None:
            self._shown[layer] = (scan_id, axes)
            self._selection.select_scan(scan_id)

        self._desk.run("Adding the layer", work, show)

    def take_regions(self) -> None:
        """Add a Shapes or Labels layer's areas to the chosen scan, as one step to undo."""
        study, record = self._selection.require_study(), self._selection.require_scan()
        if (layer := self._choose("Shapes or Labels", Shapes, Labels)) is None:
            return
        found = layers.outlines_of(layer, self._grid_under(layer, record))
        if not found or not all(_lies_on(record, each) for each in found):
            raise OctclfError(
                f"{layer.name} has {'areas outside this scan' if found else 'no areas'}, so "
                "nothing was added. Choose the scan that it was drawn over."
            )
        unnamed, several = "", len({each.value for each in found}) > 1
        if not all(each.label for each in found):
            question = f"The class of the areas{', before their number' * several}:"
            if not (unnamed := dialogs.ask_text(self._parent, question, layer.name) or ""):
                return
        with study.edit("Take regions from a layer") as edit:
            regions = [
                Region(
                    class_id=edit.tissue_class(
                        each.label or unnamed + f" {each.value}" * several
                    ).id,
                    outline=each.outline,
                    plane=each.plane,
                    scan_id=record.id,
                    bscan=each.bscan,
                    origin="imported",
                )
                for each in found
            ]
            added = add_unless_there(edit, record.id, regions)
        self._desk.say(f"Regions added: {added}. Already there: {len(found) - added}.")

    def _grid_under(self, layer: Shapes | Labels, record: ScanRecord) -> LayerGrid:
        """Return the grid of the layer that shows this scan, or else that of a mask of its size."""
        for image in reversed(self._viewer.layers):
            if image in self._shown and self._shown[image][0] == record.id:
                return LayerGrid.of_layer(image, self._shown[image][1])
        grid = LayerGrid.of_scan(self._selection.require_prepared().scan, "zyx")
        if isinstance(layer, Labels) and layer.data.shape == grid.shape[-2:]:
            return grid
        raise OctclfError(
            f"No layer shows this scan, so {layer.name} cannot be placed on it. Choose "
            "View > Copy this scan to napari's layers, and draw over that."
        )


def _map_layers(
    prepared: PreparedScan, grid: LayerGrid, name: str, progress: Progress
) -> Iterator[LayerData]:
    maps = compute_maps(prepared, progress=progress).arrays
    maps["tissue"] = maps["tissue"] > 0
    if "attenuation" in maps:
        maps["attenuation (1/mm)"] = maps.pop("attenuation")
    for title, values in maps.items():
        if title != "multilayer":
            yield layers.map_layer(grid, f"{name}: {title}", values, visible=False)
    if "multilayer" in maps:
        volume = prepared.scan.kind is ScanKind.VOLUME
        yield layers.map_layer(grid, f"{name}: composite", prepared.composite(), visible=volume)


def _lies_on(record: ScanRecord, found: LayerOutline) -> bool:
    field = whole_plane(plane_shape(record.shape, found.plane))
    return 0 <= (found.bscan or 0) < record.shape[0] and bool(found.outline.intersects(field))
