"""What a validation records about each region, scored by a model that never saw its patient."""

from napari_octclf.core.records import Record


class ClassInfo(Record):
    """One of the classes that a model tells apart. It may join several of the study's."""

    name: str
    colour: str
    suspicious: bool


class RegionScore(Record):
    """One held-out region. ``label`` and ``predicted`` index the classes.

    ``predicted`` is always a class, also where the call is ``withheld``. A region is scored at most
    once in each ``repeat``. ``brightness`` is its mean grey level, for the shortcut check.
    """

    region_id: int
    scan_id: int
    patient_id: int
    label: int
    probabilities: tuple[float, ...]
    predicted: int
    withheld: bool = False
    fold: int = 0
    repeat: int = 0
    brightness: float = 0.0
