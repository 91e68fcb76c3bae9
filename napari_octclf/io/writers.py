"""Writing scans as OME-TIFF and OME-Zarr, and maps as TIFF."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_octclf.core.arrays import Array
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import writing
from napari_octclf.core.parallel import blocks
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Scan, ScanDescription, ScanKind
from napari_octclf.io.formats.tiff_tags import IN_TISSUE_KEY, OWN_KEY
from napari_octclf.io.scans import reorder
from napari_octclf.io.stored import byte_count

_CHUNK = {"z": 1024, "y": 16, "x": 512}
_BLOCK_BYTES = 2**26


def write_scan(path: Path | str, scan: Scan, progress: Progress = SILENT) -> None:
    """Write a scan with all that is known about it, so that it reads back without options.

    A volume is stored as (z, y, x), so that other programs also take z as depth.

    Parameters
    ----------
    path
        Ending in ``.tif`` or ``.tiff`` for OME-TIFF, or in ``.zarr`` for OME-Zarr.
    """
    path = Path(path)
    axes = {ScanKind.VOLUME: "zyx", ScanKind.BSCAN: "zx"}.get(scan.kind, "yx")
    description = scan.description.but(axes=axes, array=None, layout=None)
    if path.suffix.lower() in (".tif", ".tiff"):
        _write_tiff(path, scan, description, progress)
    elif path.suffix.lower() == ".zarr":
        with writing(path, "scan") as draft:
            _fill_zarr(draft, scan, description, progress)
    else:
        raise OctclfError(f"Cannot write {path}. End its name in .ome.tif or .ome.zarr.")


def _image(scan: Scan) -> Array:
    if scan.colour is not None:
        return scan.colour
    values = scan.block(slice(None))
    return values[0].T if scan.kind is ScanKind.BSCAN else values[:, :, 0]


def _own_word(scan: Scan, description: ScanDescription) -> dict[str, Any]:
    said = {OWN_KEY: description.model_dump(mode="json", exclude_none=True)}
    return said | ({IN_TISSUE_KEY: True} if scan.z_in_tissue else {})


def _physical_sizes(**steps_um: float | None) -> dict[str, Any]:
    sizes: dict[str, Any] = {}
    for axis, step in steps_um.items():
        if step is not None:
            sizes |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": "µm"}
    return sizes


def _write_tiff(path: Path, scan: Scan, description: ScanDescription, progress: Progress) -> None:
    spacing = description.spacing
    metadata = {"Description": json.dumps(_own_word(scan, description))}
    if scan.kind is not ScanKind.VOLUME:
        rows = spacing.z if scan.kind is ScanKind.BSCAN else spacing.y
        metadata |= _physical_sizes(Y=rows, X=spacing.x)
        model = "minisblack" if scan.colour is None else "rgb"
        with writing(path, "scan") as draft:
            tifffile.imwrite(draft, _image(scan), photometric=model, ome=True, metadata=metadata)
        return
    metadata |= {"axes": "ZYX", **_physical_sizes(Z=spacing.z, Y=spacing.y, X=spacing.x)}
    (y, x, z), dtype = scan.shape, scan.data.dtype.newbyteorder("=")
    with writing(path, "scan") as draft:
        placed = tifffile.imwrite(
            draft,
            shape=(z, y, x),
            dtype=dtype,
            photometric="minisblack",
            ome=True,
            bigtiff=byte_count(scan.shape, dtype) > 2**32 - 2**25,
            metadata=metadata,
            returnoffset=True,
        )
        assert placed is not None
        # Plain writes, not a memory map, so that a full disk is an error and not a crash.
        with draft.open("r+b") as file:
            step = max(1, _BLOCK_BYTES // byte_count((x, z), dtype))
            for block, _ in progress.steps(blocks(y, step), f"Writing {path.name}"):
                for depth, page in enumerate(_depth_first(scan, block)):
                    file.seek(placed[0] + (depth * y + block.start) * x * dtype.itemsize)
                    file.write(page.data)


def _depth_first(scan: Scan, rows: slice) -> Array:
    view = scan.block(rows).transpose(2, 0, 1)
    return reorder(view, np.empty(view.shape, view.dtype.newbyteorder("=")))


def _fill_zarr(path: Path, scan: Scan, description: ScanDescription, progress: Progress) -> None:
    import zarr

    axes = ("c" if scan.colour is not None else "") + str(description.axes)
    steps = [getattr(description.spacing, axis, None) for axis in axes]
    scale = {"type": "scale", "scale": [step or 1.0 for step in steps]}
    multiscale = {
        "version": "0.4",
        "axes": [
            {"name": axis, "type": "channel" if axis == "c" else "space"}
            | ({"unit": "micrometer"} if step else {})
            for axis, step in zip(axes, steps, strict=True)
        ],
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    attributes = {"multiscales": [multiscale], **_own_word(scan, description)}
    group = zarr.create_group(path, zarr_format=2, attributes=attributes)
    options: dict[str, Any] = {
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
        # With every chunk written, a missing one shows that a copy is incomplete.
        "config": {"write_empty_chunks": True},
    }
    if scan.kind is not ScanKind.VOLUME:
        image = _image(scan)
        group.create_array("0", data=np.moveaxis(image, 2, 0) if "c" in axes else image, **options)
        return
    y, x, z = scan.shape
    chunks = (min(z, _CHUNK["z"]), min(y, _CHUNK["y"]), min(x, _CHUNK["x"]))
    array = group.create_array(
        "0", shape=(z, y, x), dtype=scan.data.dtype, chunks=chunks, **options
    )
    for block, _ in progress.steps(blocks(y, chunks[1]), "Writing the scan"):
        array[:, block] = _depth_first(scan, block)


def write_map(
    path: Path | str,
    array: Array,
    pixel_um: tuple[float, float] | None = None,
    *,
    axes: str | None = None,
    channel_names: Sequence[str] = (),
) -> None:
    """Write a map as a TIFF that reads back with the same shape; OME-TIFF if named ``.ome.tif``.

    Parameters
    ----------
    pixel_um
        The (row, column) pixel size, where it is known.
    axes
        ``YX``, ``YXS`` (several values for each pixel) or ``CYX`` (one page for each channel). By
        default a 3-D map is ``YXS``, unless it has ``channel_names``.
    channel_names
        The names of the pages of a ``CYX`` map.
    """
    path = Path(path)
    axes = axes or ("YX" if array.ndim == 2 else "CYX" if channel_names else "YXS")
    metadata: dict[str, Any] = {"axes": axes}
    options: dict[str, Any] = {"planarconfig": "contig"} if axes == "YXS" else {}
    if channel_names:
        metadata["Channel"] = {"Name": list(channel_names)}
    ome = path.name.lower().endswith((".ome.tif", ".ome.tiff"))
    if pixel_um is not None:
        metadata |= _physical_sizes(Y=pixel_um[0], X=pixel_um[1]) if ome else {}
        options |= {"resolution": (1e4 / pixel_um[1], 1e4 / pixel_um[0]), "resolutionunit": 3}
    rgb = axes == "YXS" and array.shape[2] == 3 and array.dtype == np.uint8
    with writing(path, "map") as draft:
        tifffile.imwrite(
            draft,
            array.astype(np.uint8) if array.dtype == bool else array,
            photometric="rgb" if rgb else "minisblack",
            ome=ome,
            metadata=metadata,
            **options,
        )
