"""From a study's record of a scan to the scan itself."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_octclf.alignment.transform import Transform
from napari_octclf.core.arrays import ArrayStore, MemoryStore
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import content_key
from napari_octclf.core.scan import ScanDescription
from napari_octclf.io.fingerprint import fingerprint, size_and_time
from napari_octclf.io.scans import reread_scan
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.cache import ArrayCache
from napari_octclf.study.records import ScanRecord, SlideRecord, Source
from napari_octclf.study.study import Study


class SourceError(OctclfError):
    """A file that the study refers to has moved or changed."""


def check_source(
    path: Path, source: Source, progress: Progress = SILENT, store: ArrayStore | None = None
) -> None:
    """Refuse a file that is no longer what the study was given.

    Copying changes a file's time. With a ``store``, a copy is read through once, not on every use.
    """
    if not path.exists():
        raise SourceError(
            f"{path} has moved or its drive is not connected. Relink it, in the window or with "
            "'octclf relink'."
        )
    if (now := size_and_time(path)) == source.signature:
        return
    key = content_key("fingerprint", str(path), now)
    content = (store or MemoryStore()).fetch(key, lambda: np.array([fingerprint(path, progress)]))
    if content[0] != source.fingerprint:
        raise SourceError(
            f"{path} has changed since it was added, so its regions may no longer fit. "
            "Relink the original, or add this file as a new scan."
        )


def scan_cache(cache: ArrayCache, fingerprint: str, description: ScanDescription) -> ArrayCache:
    """Return the part of a study's cache that depends on one scan's content and description."""
    return cache.scoped(fingerprint, description)


@dataclass(frozen=True)
class AlignedImage:
    """A named slide or other picture that lies on the plane of a scan's overlay."""

    path: Path
    record: SlideRecord
    transform: Transform
    study_cache: ArrayCache

    def checked_path(self) -> Path:
        check_source(self.path, self.record.source, store=self.study_cache)
        return self.path


@dataclass(frozen=True)
class ScanHandle:
    """All that a thread or a worker process needs to open a scan, without the study file."""

    path: Path
    record: ScanRecord
    study_cache: ArrayCache
    images: tuple[AlignedImage, ...] = ()

    @classmethod
    def of(cls, study: Study, record: ScanRecord) -> "ScanHandle":
        images = tuple(
            AlignedImage(study.locate(slide.source), slide, transform, study.cache)
            for slide, transform in study.state.named_images(record)
        )
        return cls(study.locate(record.source), record, study.cache, images)

    @property
    def cache(self) -> ArrayCache:
        return scan_cache(self.study_cache, self.record.source.fingerprint, self.record.description)

    def open(self, progress: Progress = SILENT) -> PreparedScan:
        check_source(self.path, self.record.source, progress, self.study_cache)
        scan = reread_scan(self.path, self.record.description, progress)
        return PreparedScan(scan, self.record.corrections, self.cache)
