"""The container and the header of a ThorImage ``.oct`` file."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from defusedxml import ElementTree

from napari_octclf.core.arrays import Array, LazyArray
from napari_octclf.core.errors import OctclfError
from napari_octclf.io.formats.registry import files_of
from napari_octclf.io.lazy import Packed, mapped, streamed
from napari_octclf.io.stored import byte_count, check_archive, check_holds, check_unpacked, damaged

_MAX_HEADER_BYTES = 2**26
_LOCAL_HEADER = struct.Struct("<26xHH")


def member_key(name: str) -> str:
    """Return a member's name without its folder, whichever slash and letter case it came with."""
    return name.strip().replace("\\", "/").rpartition("/")[2].lower()


class Container:
    """The members of an ``.oct`` file, or of the folder that it was unzipped into."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: Mapping[str, Path | ZipInfo]
        if path.is_dir():
            self._members = {member_key(name): file for name, file in files_of(path).items()}
            return
        _refuse_other_vendors(path)
        self._archive = ZipFile(path)
        check_archive(path, self._archive)
        self._members = {member_key(info.filename): info for info in self._archive.infolist()}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def size_bytes(self, name: str) -> int:
        if name not in self:
            raise damaged(self.path, f"it has no {name}")
        member = self._members[name]
        return member.stat().st_size if isinstance(member, Path) else member.file_size

    def array(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> LazyArray:
        """Return a member's values, mapped unless it is compressed."""
        check_holds(self.path, byte_count(shape, dtype), self.size_bytes(name))
        member = self._members[name]
        if isinstance(member, Path):
            return mapped(member, shape, dtype)
        if member.compress_type == ZIP_STORED:
            with self.path.open("rb") as file:
                file.seek(member.header_offset)
                lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                return mapped(self.path, shape, dtype, file.tell() + sum(lengths))

        def unpack() -> Array:
            with self._archive.open(member) as stream:
                return streamed(self.path, stream, shape, dtype)

        return Packed(self.path, shape, dtype, unpack)


def _refuse_other_vendors(path: Path) -> None:
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"PK"):
        return
    maker = (
        "is a Bioptigen (Leica) file"
        if b"FRAMEHEADER" in head
        else ("seems to come from another vendor, such as Bioptigen or Optovue")
    )
    raise OctclfError(
        f"{path} {maker}. Only Thorlabs' .oct format can be read. Export the scan as TIFF or "
        "DICOM from the scanner's software."
    )


@dataclass(frozen=True)
class Header:
    """``Header.xml``. ``files`` holds the attributes of each data file, by its member key."""

    root: Element
    files: Mapping[str, Mapping[str, str]]

    @classmethod
    def of(cls, container: Container) -> "Header":
        path = container.path
        if "header.xml" not in container:
            raise OctclfError(
                f"{path} has no Header.xml, so it is damaged or from another vendor than "
                "Thorlabs. Export it again, or as TIFF."
            )
        size = container.size_bytes("header.xml")
        check_unpacked(path, size, _MAX_HEADER_BYTES)
        text = container.array("header.xml", (size,), np.dtype(np.uint8))[:].tobytes()
        root = ElementTree.fromstring(text)
        return cls(root, {member_key(f.text or ""): f.attrib for f in root.iter("DataFile")})

    def text(self, where: str) -> str:
        return (self.root.findtext(where) or "").strip()

    def number(self, where: str) -> float:
        """Return an element's number; 0 if it is absent, as old headers lack many."""
        return number(self.text(where))


def number(text: str | None) -> float:
    """Read a number of the header, which follows the locale of the scanner's computer."""
    return float((text or "0").replace(",", "."))
