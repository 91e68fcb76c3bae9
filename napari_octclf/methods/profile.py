"""The kind of scan that a model reads: settled from a study's scans, and held against new ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from napari_octclf.core.errors import MissingInfoError, NotApplicableError
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record
from napari_octclf.core.scan import Plane, Scan, ScanDescription, ScanKind, Spacing, depth_step_um
from napari_octclf.optics.levels import Linear
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.quality import GREY_PER_DB, AcquisitionRange
from napari_octclf.optics.volume import with_scale
from napari_octclf.study.records import ScanRecord

# A scan whose pixels are up to this much larger than a model's is read as it is.
COARSER_LIMIT = 1.25
# The median spread between colour channels, in grey levels, above which a picture is truly in
# colour rather than a grey scan with coloured marks.
_COLOURFUL = 8

_FINER_LIMIT = 100
_RETRAIN = (
    "This model reads scans by an earlier rule, under which empty space and glare can change a "
    "call. Train it again to be rid of that."
)

KIND_NAMES = {
    ScanKind.VOLUME: "volumes",
    ScanKind.BSCAN: "single B-scans",
    ScanKind.ENFACE: "en-face images",
}
_AXES = {ScanKind.VOLUME: "zyx", ScanKind.BSCAN: "zx", ScanKind.ENFACE: "yx"}
_FIELD_NAMES = {
    "spacing": "spacing",
    "scale": "scale (with a dB range for integers in dB)",
    "refractive_index": "refractive index",
}


@dataclass(frozen=True, eq=False)
class MatchedScan:
    """A scan brought to a model's acquisition. ``not_judged`` says why it must get no call."""

    prepared: PreparedScan
    notes: tuple[str, ...] = ()
    not_judged: str = ""


class ScanProfile(Record):
    """What a model's scans have in common.

    ``step_um`` is the coarsest spacing
    among them, with z in tissue where the index is known. ``scaled`` says that their grey levels
    come from a known intensity scale, and ``indexed`` that their refractive index is known.
    ``literal`` says that they were read to the letter of the papers, as all were in format 1.
    """

    kind: ScanKind = Field(alias="plane")
    colour: bool = False
    modality: str | None = None
    step_um: Spacing = Spacing()
    scaled: bool = False
    indexed: bool = False
    literal: bool = True

    def pixel_um(self, plane: Plane) -> tuple[float, float] | None:
        rows = self.step_um.z if plane is Plane.BSCAN else self.step_um.y
        return None if rows is None or self.step_um.x is None else (rows, self.step_um.x)

    def stride(self, description: ScanDescription, axis: str) -> float:
        """Return how many of a scan's pixels make one of the model's, along an axis."""
        wanted, step = getattr(self.step_um, axis), _step_um(description, axis)
        ratio = 1.0 if wanted is None or step is None else wanted / step
        return ratio if ratio > 1.02 else 1.0

    def check(self, scan: Scan) -> list[str]:
        """Refuse a scan that a model of this profile cannot judge. Returns notes for the user."""
        self._check_kind(scan)
        if self.scaled and not _scaled(scan):
            raise MissingInfoError(
                f"The model learnt from scans with a known intensity scale, and {scan.name} has "
                "none. State its scale (--scale, and --db-range for an integer export).",
                ("scale",),
            )
        if self.indexed and scan.spacing.z and scan.description.refractive_index is None:
            raise MissingInfoError(
                f"The model learnt from depths in tissue, and the refractive index of {scan.name} "
                "is unknown. State it (--refractive-index).",
                ("refractive_index",),
            )
        read = replace(scan, description=self.as_learnt(scan))
        notes = [self._check_step(read, axis) for axis in _AXES[self.kind]]
        if read.description != scan.description:
            notes.append(
                "The model's own scans stated less about their spacing, refractive index or "
                "intensity scale, so this scan was read as they were, without it."
            )
        return list(dict.fromkeys(note for note in notes if note))

    def match(
        self, prepared: PreparedScan, trained: AcquisitionRange, progress: Progress = SILENT
    ) -> MatchedScan:
        """Bring a scan to the acquisition of the training scans where that is sound.

        What cannot be brought there is withheld, and what ``check`` refuses is refused.
        """
        if self.literal:
            notes = self.check(prepared.scan) + [_RETRAIN] * prepared.scan.has_surface
            return MatchedScan(self.read(prepared), tuple(notes))
        self._check_kind(prepared.scan)
        notes = []
        if self.scaled and not _scaled(prepared.scan):
            grey = trained.matching(prepared.acquisition(progress))
            if grey and trained.usual.floor and trained.usual.floor_db is not None:
                black_db = trained.usual.floor_db - trained.usual.floor / GREY_PER_DB
                scan = with_scale(prepared.volume, grey.then(Linear(1 / GREY_PER_DB, black_db)))
                prepared = PreparedScan(scan, prepared.corrections)
                notes.append("The scan states no intensity scale, so it was taken from its noise.")
        notes += self.check(prepared.scan)
        prepared = self.read(prepared)
        measured = prepared.acquisition(progress)
        if not self.scaled and trained.on_another_scale(measured):
            if grey := trained.matching(measured):
                prepared = prepared.with_grey(grey)
                measured = prepared.acquisition(progress)
                notes.append("The scan's grey levels were matched to the model's by their noise.")
        elif abs(rise_db := trained.noise_rise_db(measured)) > 0:
            prepared = prepared.with_grey(Linear(1, rise_db * GREY_PER_DB))
            notes.append(f"The noise floor differs from the model's by {rise_db:+.0f} dB.")
        return MatchedScan(prepared, tuple(notes), trained.objection(measured))

    def read(self, prepared: PreparedScan) -> PreparedScan:
        """Return a scan as the model's own scans were read."""
        description = self.as_learnt(prepared.scan)
        if description != prepared.scan.description:
            scan = replace(prepared.scan, description=description)
            prepared = PreparedScan(scan, prepared.corrections, literal=prepared.literal)
        return prepared.literally() if self.literal else prepared

    def as_learnt(self, scan: Scan) -> ScanDescription:
        """Return a scan's description without what the model's own scans did not state.

        Depths and grey levels follow from it, and must come out as they did in training.
        """
        unknown = {axis: None for axis in _AXES[self.kind] if not getattr(self.step_um, axis)}
        description = scan.description.but(spacing=scan.spacing.but(**unknown))
        if self.step_um.z and not self.indexed:
            description = description.but(refractive_index=None)
        if not self.scaled and _scaled(scan):
            description = description.but(scale=None, db_range=None)
        return description

    def _check_kind(self, scan: Scan) -> None:
        theirs = scan.description.modality
        if self.modality and theirs and theirs != self.modality:
            learnt, given = f"{self.modality.upper()} scans", f"{theirs.upper()} scans"
        elif scan.kind != self.kind:
            learnt, given = KIND_NAMES[self.kind], KIND_NAMES[scan.kind]
        elif self.colour and scan.colour is None:
            learnt, given = "colour images", "grey images"
        elif not self.colour and _colourful(scan):
            learnt, given = "grey images", "colour images"
        else:
            return
        raise NotApplicableError(
            f"The model learnt from {learnt} and cannot judge {scan.name}. "
            f"Use a model that was trained on {given}."
        )

    def _check_step(self, scan: Scan, axis: str) -> str | None:
        wanted, step = getattr(self.step_um, axis), _step_um(scan.description, axis)
        if wanted is None:
            return None
        if step is None:
            raise MissingInfoError(
                f"The model learnt from pixels of {wanted:.3g} µm along {axis}, and the spacing of "
                f"{scan.name} is unknown. State its spacing (--spacing).",
                ("spacing",),
            )
        if step > COARSER_LIMIT * wanted:
            raise NotApplicableError(
                f"{scan.name} has a pixel spacing of {step:.3g} µm along {axis}, much coarser than "
                f"the {wanted:.3g} µm that the model learnt from, and texture changes with "
                "spacing. Scan more finely, or train a model on scans like this one."
            )
        if step * _FINER_LIMIT < wanted:
            raise NotApplicableError(
                f"{scan.name} has a pixel spacing of {step:.3g} µm along {axis}, and the model "
                f"learnt from {wanted:.3g} µm. If that spacing is in mm, state it in µm."
            )
        if self.stride(scan.description, axis) > 1:
            return f"The scan was resampled along {axis} to the model's {wanted:.3g} µm."
        return None


def _step_um(description: ScanDescription, axis: str) -> float | None:
    return depth_step_um(description) if axis == "z" else getattr(description.spacing, axis)


def _scaled(scan: Scan | ScanRecord) -> bool:
    scale, db_range = scan.description.scale, scan.description.db_range
    return db_range is not None or (scale is not None and not (scale == "db" and scan.integer))


def _colourful(scan: Scan) -> bool:
    return scan.colour is not None and np.median(np.ptp(scan.colour[::4, ::4], axis=2)) > _COLOURFUL


def common_profile(scans: Sequence[ScanRecord]) -> tuple[ScanProfile, dict[int, str]]:
    """Return the profile of the commonest kind of scan, and why each other scan is left out."""
    kind = Counter(scan.kind for scan in scans).most_common(1)[0][0]
    stated = Counter(s.description.modality for s in scans if s.kind == kind)
    modality = next((name for name, _ in stated.most_common() if name), None)
    left_out = {}
    for scan in scans:
        if scan.kind != kind:
            left_out[scan.id] = (
                f"One model reads one kind of scan, and most are {KIND_NAMES[kind]}."
            )
        elif modality and scan.description.modality not in (None, modality):
            left_out[scan.id] = f"One model reads one modality, and most are {modality.upper()}."
    left_out |= _far_coarser([scan for scan in scans if scan.id not in left_out], kind)
    kept = [scan for scan in scans if scan.id not in left_out]
    steps = {}
    for axis in _AXES[kind]:
        known = [_step_um(scan.description, axis) for scan in kept]
        if _all_or_none(kept, [step is not None for step in known], "spacing"):
            steps[axis] = max(step for step in known if step is not None)
    indices = [scan.description.refractive_index is not None for scan in kept]
    profile = ScanProfile(
        kind=kind,
        colour=all(scan.colour for scan in kept),
        modality=modality,
        step_um=Spacing(**steps),
        scaled=_all_or_none(kept, [_scaled(scan) for scan in kept], "scale"),
        indexed="z" in steps and _all_or_none(kept, indices, "refractive_index"),
        literal=False,
    )
    return profile, left_out


def _far_coarser(scans: Sequence[ScanRecord], kind: ScanKind) -> dict[int, str]:
    """Return the few scans whose spacing would cost all the others most of their detail."""
    found = {}
    for axis in _AXES[kind]:
        steps = {s.id: step for s in scans if (step := _step_um(s.description, axis)) is not None}
        usual = np.quantile([*steps.values()] or [0], 0.8, method="higher")
        for id_, step in steps.items():
            if step > 2.5 * usual:
                found[id_] = (
                    f"Its pixels are {step:.3g} µm along {axis}, and nearly all others at most "
                    f"{usual:.3g} µm. Check its spacing."
                )
    return found


def _all_or_none(scans: Sequence[ScanRecord], known: Sequence[bool], field: str) -> bool:
    """Return whether every scan states a field. Scans that differ in this cannot be compared."""
    lacking = [scan.name for scan, has in zip(scans, known, strict=True) if not has]
    if lacking and any(known):
        others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
        name = _FIELD_NAMES[field]
        raise MissingInfoError(
            f"The {name} of {lacking[0]}{others} is unknown, while other labelled scans have one, "
            f"so they cannot be compared. State the {name} of every labelled scan.",
            (field,),
        )
    return not lacking
