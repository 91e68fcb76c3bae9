"""Scans, maps, regions and predictions as napari layers, and layers as scans and regions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Shapes
from napari.utils.colormaps import DirectLabelColormap
from napari.utils.notifications import show_info

from napari_octclf.core.arrays import Array, Floats, Mask
from napari_octclf.core.errors import MissingInfoError, OctclfError
from napari_octclf.core.geometry import move_shape
from napari_octclf.core.scan import Plane, Scan, ScanDescription, ScanKind, depth_step_um
from napari_octclf.importing.folders import is_series
from napari_octclf.io.formats.registry import format_of, open_stored
from napari_octclf.io.scans import AS_THE_FILE_SAYS, arrange, load, read_scan
from napari_octclf.io.stored import StoredArray, WhichArrayError, reading
from napari_octclf.methods.prediction import NO_CALL, Prediction
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.placement import PlacedRegion
from napari_octclf.study.state import State
from napari_octclf.workflows.areas import trace

LayerData = tuple[Any, dict[str, Any], str]

# Keys of a layer's metadata: the description of a scan that octclf read, and a model's class names.
DESCRIPTION, PREDICTED = "octclf_scan", "octclf_predicted"
LAYOUTS = {
    "yzx": "B-scans, depth downwards",
    "zyx": "En-face slices",
    "yxz": "B-scans, depth to the right",
    "zx": "One B-scan, depth downwards",
    "xz": "One B-scan, depth to the right",
    "yx": "One en-face image",
}
_PLANE_AXES = {Plane.ENFACE: "yx", Plane.BSCAN: "zx"}
# More values than this in a Labels layer are cells or objects, not regions that a person drew.
_MOST_VALUES = 255


@dataclass(frozen=True)
class LayerGrid:
    """Where a scan's pixels lie in napari's world. Each tuple follows ``axes``."""

    axes: str
    shape: tuple[int, ...]
    scale: tuple[float, ...]
    translate: tuple[float, ...]
    units: tuple[str, ...]

    @classmethod
    def of_scan(cls, scan: Scan, volume_axes: str) -> "LayerGrid":
        """Return the grid in µm, with pixels along any axis whose spacing is unknown."""
        axes = volume_axes if scan.kind is ScanKind.VOLUME else _PLANE_AXES[scan.kind.plane]
        known = {"y": scan.spacing.y, "x": scan.spacing.x, "z": depth_step_um(scan.description)}
        return cls(
            axes,
            tuple(scan.shape["yxz".index(axis)] for axis in axes),
            tuple(known[axis] or 1.0 for axis in axes),
            (0.0,) * len(axes),
            tuple("um" if known[axis] else "pixel" for axis in axes),
        )

    @classmethod
    def of_layer(cls, layer: Image, axes: str) -> "LayerGrid":
        if len(axes) != layer.ndim:
            raise OctclfError(f"{layer.name} has {layer.ndim} axes, which '{axes}' does not fit.")
        corners = np.eye(layer.ndim)
        if not np.allclose(_to_world(layer, corners), corners * layer.scale + layer.translate):
            raise OctclfError(f"{layer.name} has been turned or moved. Reset its transform first.")
        shape = _pixels(layer).shape[: layer.ndim]
        return cls(
            axes, shape, tuple(layer.scale), tuple(layer.translate), tuple(map(str, layer.units))
        )

    def placing(self, axes: str) -> dict[str, Any]:
        """Return the options of a layer that has some of these axes."""
        picked = [self.axes.index(axis) for axis in axes]
        fields = {"scale": self.scale, "translate": self.translate, "units": self.units}
        return {name: tuple(each[i] for i in picked) for name, each in fields.items()} | {
            "axis_labels": tuple(axes)
        }

    def flat(self, values: Array, plane: Plane, kind: str, **options: Any) -> LayerData:
        """Return a layer of one plane's picture. One seen from above holds at every depth."""
        own = _PLANE_AXES[plane]
        if "y" in own and "y" not in self.axes:
            values, own = values[0], "x"
        # napari lines layers up by their last axes, and repeats them along the others.
        axes = self.axes[1:] if len(self.axes) == 3 and self.axes[0] not in own else self.axes
        placing = self.placing(axes)
        for axis in set(axes) - set(own):
            values, own = values[np.newaxis], axis + own
            length, through = self.shape[self.axes.index(axis)], np.array([*axes]) == axis
            steps = np.array(placing["scale"])
            placing["translate"] = placing["translate"] + through * steps * (length - 1) / 2
            placing["scale"] = np.where(through, steps * length, steps)
        values = np.moveaxis(values, [own.index(axis) for axis in axes], range(len(axes)))
        rgb = {"rgb": values.ndim > len(axes)} if kind == "image" else {}
        return values.copy(), placing | rgb | options, kind


def _pixels(layer: Image | Labels) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _to_world(layer: Any, points: Floats) -> Floats:
    return np.array([layer.data_to_world(point) for point in points])


def scan_layer(scan: Scan, name: str, volume_axes: str = "yzx") -> LayerData:
    """Return a scan's own values at its true scale. By default a volume is a stack of B-scans."""
    import dask.array

    whole: Any = scan.data
    if not isinstance(whole, np.ndarray):
        chunks = (1, *scan.shape[1:])
        whole = dask.array.from_array(
            whole, chunks, name=False, meta=np.empty((0, 0, 0), whole.dtype)
        )
    grid = LayerGrid.of_scan(scan, volume_axes)
    absent = "".join({*"yxz"} - {*grid.axes})
    data = whole.transpose(*map("yxz".index, absent + grid.axes))[(0,) * len(absent)]
    described = scan.description.but(axes=grid.axes, array=None, layout=None)
    options = {"name": name, "rgb": scan.colour is not None, **grid.placing(grid.axes)}
    options["metadata"] = {DESCRIPTION: described.model_dump(mode="json")}
    return (data if scan.colour is None else scan.colour), options, "image"


def map_layer(grid: LayerGrid, name: str, values: Array, **options: Any) -> LayerData:
    """Return a map seen from above: a mask as Labels, and anything else as an Image."""
    if values.dtype == bool:
        return grid.flat(values.astype(np.uint8), Plane.ENFACE, "labels", name=name, **options)
    known = values[np.isfinite(values)]
    if values.ndim == 2:
        low, high = np.percentile(known, (1, 99)) if known.size else (0, 1)
        options |= {"colormap": "viridis", "contrast_limits": (low, max(high, low + 1e-3))}
    return grid.flat(values, Plane.ENFACE, "image", name=name, **options)


def prediction_layers(grid: LayerGrid, name: str, found: Prediction) -> list[LayerData]:
    """Return each class's probability as an Image, and the calls as Labels."""
    name += " (simulated)" * (found.simulated and "(simulated)" not in name)
    names = [info.name for info in found.classes]
    shown = {"colormap": "inferno", "contrast_limits": (0, 1), "visible": False}
    colours: dict[int | None, str] = {
        number: info.colour for number, info in enumerate(found.classes, 1)
    }
    calls = grid.flat(
        found.calls,
        found.plane,
        "labels",
        name=f"{name}: prediction",
        colormap=DirectLabelColormap(color_dict={**colours, NO_CALL: "white", None: "transparent"}),
        features={"index": [0, *colours, NO_CALL], "class": ["No tissue", *names, "No call"]},
        metadata={PREDICTED: names},
        opacity=0.45,
    )
    chances = (
        grid.flat(values, found.plane, "image", name=f"{name}: probability of {tissue}", **shown)
        for tissue, values in zip(names, found.probabilities, strict=True)
    )
    return [*chances, calls]


def region_layers(
    grid: LayerGrid, name: str, regions: Sequence[PlacedRegion], state: State
) -> Iterator[LayerData]:
    """Yield a Shapes layer for each plane that has regions, with their classes as a feature."""
    for plane, axes in _PLANE_AXES.items():
        parts = [(r, p) for r in regions if r.plane is plane for p in shapely.get_parts(r.outline)]
        if not parts:
            continue
        on_bscans = len(grid.axes) == 3 and plane is Plane.BSCAN
        shapes = [_vertices(part, placed.bscan if on_bscans else None) for placed, part in parts]
        classes = [state.classes[placed.region.class_id] for placed, _ in parts]
        options = {
            "name": f"{name}: regions{' on B-scans' * on_bscans}",
            "shape_type": "polygon",
            "features": {"class": [tissue.name for tissue in classes]},
            "edge_color": [tissue.colour for tissue in classes],
            "face_color": "transparent",
            "edge_width": max(grid.shape[-1] / 200, 0.5),
        }
        yield shapes, options | grid.placing("zyx" if on_bscans else axes), "shapes"


def _vertices(polygon: shapely.Polygon, bscan: int | None) -> Floats:
    # napari reads a hole from a path that goes to it and comes back along the same line.
    outer = np.array(polygon.exterior.coords)
    holes = [np.vstack([ring.coords, outer[:1]]) for ring in polygon.interiors]
    points = np.vstack([outer, *holes])[:-1, ::-1]
    return points if bscan is None else np.insert(points, 1, bscan, axis=1)


def add_layers(viewer: ViewerModel, made: Sequence[LayerData]) -> list[Layer]:
    return [viewer.add_layer(Layer.create(*each)) for each in made]


def offered(viewer: ViewerModel, *kinds: type[Layer]) -> list[tuple[str, Layer]]:
    return [(layer.name, layer) for layer in viewer.layers if isinstance(layer, kinds)]


def layouts(layer: Image | None) -> list[tuple[str, str]]:
    return [(text, axes) for axes, text in LAYOUTS.items() if layer and len(axes) == layer.ndim]


def described(layer: Image) -> ScanDescription:
    """Return what octclf's reader said of a layer. Of any other layer, nothing is known."""
    return ScanDescription.model_validate(layer.metadata.get(DESCRIPTION, {}))


def scan_of(layer: Image, stated: ScanDescription) -> tuple[Scan, LayerGrid]:
    """Read a layer as a scan. Its scale counts as spacing only where its unit is a length."""
    said = described(layer)
    if (axes := stated.axes or said.axes) is None:
        raise MissingInfoError(f"Say which axis of {layer.name} is depth.", ("axes",))
    grid = LayerGrid.of_layer(layer, axes)
    # What the reader knew of each axis follows that axis, if the user names it otherwise.
    steps = dict(zip(axes, (getattr(said.spacing, a) for a in said.axes or ""), strict=False))
    for place, (step, unit) in enumerate(zip(layer.scale, layer.units, strict=True)):
        if (1 * unit).check("[length]"):
            in_tissue = said.axes is not None and said.axes[place] == "z"
            index = said.refractive_index if in_tissue else None
            steps[axes[place]] = (abs(step) * unit).m_as("um") * (index or 1)
    whole = stated.over(said.but(axes=axes, spacing=steps))
    name, stored = Path(layer.name), StoredArray(np.asarray(_pixels(layer)), colour=layer.rgb)
    return replace(load(name, arrange(name, stored, whole)), name=layer.name), grid


@dataclass(frozen=True)
class LayerOutline:
    """An outline in a scan's pixels. ``label`` is its class, where the layer names one.

    ``value`` is its number in a Labels layer.
    """

    outline: shapely.Geometry
    plane: Plane
    bscan: int | None
    label: str | None
    value: int | None = None


def outlines_of(layer: Shapes | Labels, grid: LayerGrid) -> list[LayerOutline]:
    """Return a layer's areas on a scan's grid. Lines and paths have none."""
    if PREDICTED in layer.metadata:
        raise OctclfError(
            f"{layer.name} is a model's prediction. To keep one of its areas as a region, use the "
            "Predict step, which marks it as the model's."
        )
    if layer.ndim > len(grid.axes):
        raise OctclfError(f"{layer.name} has more axes than the scan. Draw on a new layer.")
    found = _of_labels(layer, grid) if isinstance(layer, Labels) else _of_shapes(layer, grid)
    return [each for each in found if each.outline.area > 0]


def _on_grid(layer: Any, grid: LayerGrid, points: Floats) -> dict[str, Floats]:
    """Return the scan's pixel coordinates of points of a layer, by axis."""
    count = layer.ndim
    # A mask of the scan's own shape is meant pixel for pixel, whatever scale it was opened with.
    if not (isinstance(layer, Labels) and _pixels(layer).shape == grid.shape[-count:]):
        ratios = [
            (1 * unit).m_as(theirs) if (1 * unit).is_compatible_with(theirs) else 1
            for unit, theirs in zip(layer.units, grid.units[-count:], strict=True)
        ]
        points = (_to_world(layer, points) * ratios - grid.translate[-count:]) / grid.scale[-count:]
    return dict(zip(grid.axes[-count:], points.T, strict=True))


def _outline(at: dict[str, Floats], plane: Plane) -> Floats:
    return np.column_stack([at["x"], at[_PLANE_AXES[plane][0]]])


def _classes(layer: Shapes | Labels) -> dict[int, str]:
    """Return the class of each shape or value, from a feature called class or label."""
    table = layer.features.rename(columns=lambda name: str(name).lower())
    if isinstance(layer, Labels) and "index" in table:
        table = table.set_index("index")
    names: Any = next((table[name] for name in ("class", "label") if name in table), {})
    return {key: name.strip() for key, name in names.items() if isinstance(name, str)}


def _of_shapes(layer: Shapes, grid: LayerGrid) -> Iterator[LayerOutline]:
    names = _classes(layer)
    for number, (points, kind) in enumerate(zip(layer.data, layer.shape_type, strict=True)):
        if kind in ("line", "path"):
            continue
        if kind == "ellipse":
            turns = np.linspace(0, 2 * np.pi, 72, endpoint=False)[:, None]
            across, down = (points[1] - points[0]) / 2, (points[3] - points[0]) / 2
            points = points.mean(axis=0) + np.cos(turns) * across + np.sin(turns) * down
        at = _on_grid(layer, grid, points)
        spread = {axis for axis in at if np.ptp(at[axis]) > 1e-3}
        if spread == {"y", "z"} or len(spread) == 3:
            raise OctclfError(f"Shape {number + 1} of {layer.name} is not en face or on a B-scan.")
        if len(spread) == 2 and len(points) > 2:
            plane = Plane.BSCAN if "z" in spread else Plane.ENFACE
            ring = shapely.make_valid(shapely.Polygon(_outline(at, plane)))
            areas = [part for part in shapely.get_parts(ring) if part.area]
            yield LayerOutline(
                shapely.union_all(areas), plane, _bscan(at, plane), names.get(number)
            )


def _bscan(at: dict[str, Floats], plane: Plane) -> int | None:
    return None if plane is Plane.ENFACE else round(at["y"][0]) if "y" in at else 0


def _of_labels(layer: Labels, grid: LayerGrid) -> Iterator[LayerOutline]:
    data, axes, names = np.asarray(_pixels(layer)), grid.axes[-layer.ndim :], _classes(layer)
    if len(values := np.unique(data[data != 0])) > _MOST_VALUES:
        raise OctclfError(f"{layer.name} has {len(values)} values. Give each class one value.")
    if "x" not in axes:
        raise OctclfError(f"{layer.name} is not en face or on a B-scan. Paint on a new layer.")
    for value in map(int, values):
        for plane, y, mask in _planes_painted(data == value, axes):

            def move(points: Floats, plane: Plane = plane, y: int = y) -> Floats:
                own = {"y": np.full(len(points), y), "z": np.zeros(len(points))}
                own |= {"x": points[:, 0], _PLANE_AXES[plane][0]: points[:, 1]}
                at = _on_grid(layer, grid, np.column_stack([own[axis] for axis in axes]))
                return _outline(at, plane)

            bscan = _bscan(_on_grid(layer, grid, np.full((1, len(axes)), y)), plane)
            outline = move_shape(trace(mask), move)
            yield LayerOutline(outline, plane, bscan, names.get(value), value)


def _planes_painted(mask: Mask, axes: str) -> Iterator[tuple[Plane, int, Mask]]:
    """Yield (plane, y, mask). Paint on fewer B-scans than depths was meant for those B-scans."""
    absent = "".join({*"yzx"} - {*axes})
    mask = mask[(np.newaxis,) * len(absent)].transpose(*map((absent + axes).index, "yzx"))
    bscans, depths = (np.flatnonzero(mask.any(axis=(other, 2))) for other in (1, 0))
    if absent == "y" or len(bscans) < len(depths):
        yield from ((Plane.BSCAN, int(y), mask[y]) for y in bscans)
    else:
        yield Plane.ENFACE, 0, np.asarray(mask.any(axis=1))


def sample_layers() -> list[LayerData]:
    """Return napari's sample data: a simulated specimen with a tumour, and its composite."""
    from napari_octclf.simulation.anatomy import Lesion
    from napari_octclf.simulation.specimens import DEMO, simulate_specimen

    scan = simulate_specimen("Healthy", scanner=DEMO, lesions=[Lesion("HGS", 2000.0)]).scan
    grid, composite = LayerGrid.of_scan(scan, "zyx"), PreparedScan(scan).composite()
    return [
        scan_layer(scan, "OCT volume (simulated)", grid.axes),
        map_layer(grid, "Multilayer composite (simulated)", composite, visible=False),
    ]


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return the function that reads a path, or ``None`` if it is no scan."""
    if not isinstance(path, str):
        return None
    try:
        with reading(Path(path)):
            # Any folder could be slices, and other plugins read folders too.
            ours = format_of(Path(path)) != "series" or is_series(Path(path))
    except OctclfError:
        return None
    return read_layers if ours else None


def read_layers(name: str) -> list[Any]:
    """Return a scan at its true scale, or the bare arrays of a file that leaves its axes open."""
    path = Path(name)
    try:
        scan = read_scan(path)
    except WhichArrayError as error:
        return [_bare_layer(path, array) for array in error.choices]
    except MissingInfoError:
        return [_bare_layer(path, None)]
    for note in scan.notes:
        show_info(note)
    return [scan_layer(scan, path.name)]


def _bare_layer(path: Path, array: str | None) -> Any:
    import dask.array

    stored = open_stored(path, AS_THE_FILE_SAYS.but(array=array))
    shape = stored.data.shape
    chunks = (1, *shape[1:]) if len(shape) > 2 else shape
    data = dask.array.from_array(
        stored.data, chunks, name=False, fancy=False, meta=np.empty(0, stored.data.dtype)
    )
    return data, {"name": f"{path.name} {array or ''}".strip(), "rgb": stored.colour}, "image"
