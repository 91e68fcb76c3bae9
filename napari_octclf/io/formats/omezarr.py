"""OME-Zarr images of versions 0.1 to 0.5, and bare Zarr arrays."""

import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.formats.registry import files_of
from napari_octclf.io.formats.tiff_tags import OWN_KEY, with_own_word
from napari_octclf.io.lazy import Permuted, one_of
from napari_octclf.io.stored import StoredArray, check_holds, choose_array, damaged, length_um

_BLOSC_LENGTH = struct.Struct("<12xI")


def read(path: Path, wanted: ScanDescription) -> StoredArray:
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return StoredArray(_checked(path, root), colour=None)
    # bioformats2raw puts the image one level down.
    for group in (root, root.get("0")):
        attributes: Any = group.attrs.asdict() if isinstance(group, zarr.Group) else {}
        if multiscales := attributes.get("ome", attributes).get("multiscales"):
            return _image(path, group, multiscales[0], attributes, wanted)
    arrays = dict(root.arrays())
    name = choose_array(path, {name: array.shape for name, array in arrays.items()}, wanted.array)
    return StoredArray(_checked(path, arrays[name]), said=ScanDescription(array=name), colour=None)


def _checked(path: Path, array: Any) -> Any:
    metadata = array.metadata.to_dict()
    if metadata.get("dimension_separator") == "." and any(
        f.is_dir() for f in (path / array.path).iterdir()
    ):
        # Version 0.2 nests its chunks in folders, from before Zarr's header could say so.
        array = zarr.Array.from_dict(array.store_path, {**metadata, "dimension_separator": "/"})
    if array.size and not array.nchunks_initialized:
        raise damaged(path, "it has none of its chunks")
    codecs = [type(codec).__name__ for codec in array.compressors]
    if array.shards is None and codecs in (["Blosc"], ["BloscCodec"]):
        for name, file in files_of(path / array.path).items():
            if re.fullmatch(r"(c[./])?[\d./]+", name):
                _check_blosc(file)
    return array


def _check_blosc(chunk: Path) -> None:
    """Blosc believes its header, and would decode whatever lies in memory past a cut chunk."""
    with chunk.open("rb") as file:
        (claimed,) = _BLOSC_LENGTH.unpack(file.read(_BLOSC_LENGTH.size))
    check_holds(chunk, claimed, chunk.stat().st_size)


def _image(
    path: Path, group: Any, multiscale: dict[str, Any], attributes: Any, wanted: ScanDescription
) -> StoredArray:
    level = multiscale["datasets"][0]
    array = _checked(path, group[level["path"]])
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    names = [axis["name"].lower() for axis in axes]
    if len(names) != array.ndim:
        raise damaged(path, f"it names {len(names)} axes for an array of {array.ndim}")
    scale = np.ones(array.ndim)
    for owner in (level, multiscale):
        for transform in owner.get("coordinateTransformations", ()):
            scale *= transform.get("scale", 1.0)
    order = [at for at, name in enumerate(names) if name in "zyx"]
    others = [at for at in range(array.ndim) if at not in order and array.shape[at] > 1]
    flat = sum(array.shape[at] > 1 for at in order) < 3
    # Three channels of one picture are its colour.
    colour = [at for at in others if flat and names[at] == "c" and array.shape[at] == 3]
    others = [at for at in others if at not in colour]
    extra = {n: "time" if names[at] == "t" else "channel" for n, at in enumerate(others)}
    data, part = one_of(path, Permuted(array, others + order + colour), extra, wanted.array)
    spatial = "".join(names[at] for at in order)
    stored = StoredArray(
        data,
        tuple(length_um(scale[at], axes[at].get("unit")) for at in order),
        ScanDescription(
            axes=spatial if sorted(spatial) in ([*"xyz"], [*"xz"]) else None, array=part
        ),
        colour=bool(colour),
        z_is_nominal=spatial == "zyx",
    )
    if (held := array.nchunks_initialized) < array.nchunks:
        count = f"has {held} of its {array.nchunks} chunks"
        if OWN_KEY in attributes:
            raise damaged(path, f"it {count}")
        # Other writers may leave out chunks that are all zero.
        note = f"{path.name} {count}. The rest read as empty: copy it again if they should not be."
        return replace(stored, notes=(note,))
    return with_own_word(stored, attributes) if OWN_KEY in attributes else stored
