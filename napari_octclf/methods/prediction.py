"""A model's verdict on every pixel of a scan. Validation scores exactly this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from napari_octclf.core.arrays import Bytes, Floats, Mask
from napari_octclf.core.parallel import one_blas_thread
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.scan import Plane, ScanKind, plane_pixel_um
from napari_octclf.evaluation.calling import CallRule, suspicion_of
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.methods.feature_maps import FeatureMap
from napari_octclf.methods.fitting import Ensemble
from napari_octclf.methods.model import Model
from napari_octclf.methods.painting import Member, Sweep, blend_sweeps, sweep
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.second_image import can_read, describe_with_image, image_name, is_image
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.study.sources import AlignedImage

NO_TISSUE = 0
NO_CALL = 255
# With no call on more than this share of its tissue, a scan counts as not judged.
_MOSTLY = 0.5
_LIKELIEST = CallRule()


@dataclass(frozen=True, eq=False)
class Prediction:
    """A scan's overlay, on its en-face plane or, for a single B-scan, on (z, x).

    Attributes
    ----------
    calls
        ``NO_TISSUE``, ``NO_CALL``, or k for the k-th class, counted from 1.
    probabilities
        (class, row, column). They sum to 1 on tissue and are 0 elsewhere.
    rule
        What made the calls, with its least area in this scan's pixels.
    not_judged
        Why the scan as a whole has no result. Finding nothing on such a scan does not clear it.
    simulated
        Whether the model learnt from simulated data, or the scan is simulated.
    seen
        Whether the model was trained on this patient, so that the overlay flatters it.
    lacks
        A modality that the model reads, and that this scan was judged without.
    """

    classes: tuple[ClassInfo, ...]
    calls: Bytes
    probabilities: Floats
    plane: Plane
    pixel_um: tuple[float, float] | None
    rule: CallRule = _LIKELIEST
    not_judged: str | None = None
    simulated: bool = False
    seen: bool = False
    lacks: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def suspicious(self) -> Mask:
        return np.array([info.suspicious for info in self.classes])

    @property
    def judged(self) -> Mask:
        return np.asarray((self.calls != NO_TISSUE) & (self.calls != NO_CALL))

    def called_as(self, classes: Mask) -> Mask:
        """Return the pixels that are called as any of some classes."""
        table = np.zeros(256, bool)
        table[np.flatnonzero(classes) + 1] = True
        return np.asarray(table[self.calls])

    def suspicion(self) -> Floats:
        """Return the summed probability of the suspicious classes."""
        return suspicion_of(self.probabilities, self.suspicious)

    def with_threshold(self, threshold: float | None) -> "Prediction":
        """Return the calls that the same probabilities give at another threshold."""
        rule, judged = self.rule.but(threshold=threshold), self.judged
        classes = rule.call(self.probabilities, self.suspicious, judged)
        return replace(self, rule=rule, calls=np.where(judged, classes + 1, self.calls))

    @property
    def no_call_share(self) -> float:
        """The share of the tissue that has no call."""
        tissue = max(int(np.count_nonzero(self.calls)), 1)
        return int(np.count_nonzero(self.calls == NO_CALL)) / tissue

    def mm2(self, pixels: float) -> float | None:
        """Return the area of so many pixels, or ``None`` without spacing."""
        return None if self.pixel_um is None else pixels * self.pixel_um[0] * self.pixel_um[1] / 1e6


def predict(
    model: Model,
    prepared: PreparedScan,
    progress: Progress = SILENT,
    *,
    excluded: shapely.Geometry | None = None,
    images: Sequence[AlignedImage] = (),
    early: bool = False,
) -> Prediction:
    """Paint a scan's tissue, but for what is ``excluded``. ``images`` are those aligned to it.

    With ``early``, ``progress.on_partial`` gets a ``Prediction`` each time that the first of the
    model's methods has covered more of the scan.
    """
    scan, notes = prepared.scan, list[str]()
    if not is_image(model.recipe.methods[0], scan):
        matched = model.match(prepared, progress.part(0, 0.3))
        prepared, notes = matched.prepared, [*matched.notes]
    maps = []

    def describe(member: Member, step: Progress) -> FeatureMap:
        pipeline, window = member.pipeline, member.window
        maps.append(describe_with_image(pipeline, prepared, images, excluded, step, window))
        return maps[-1]

    def noted(prediction: Prediction) -> Prediction:
        said = [*prediction.notes, *scan.notes, *prepared.notes, *notes]
        return replace(prediction, simulated=model.card.simulated, notes=tuple(said))

    with one_blas_thread():
        prediction = paint_available(
            model.ensemble,
            model.classes,
            lambda pipeline: can_read(pipeline, scan, images),
            describe,
            plane_pixel_um(scan.description, scan.kind.plane),
            progress.part(0.3, 1),
            (lambda so_far: progress.on_partial(noted(so_far))) if early else None,
        )
    if scan.kind is ScanKind.VOLUME and maps[0].tissue.any():
        notes += prepared.findings(progress=progress.quiet())
    if all(each.shape == (1, 1) for each in maps):
        notes.append("The scan is no larger than the model's window, so it gets a single verdict.")
    return noted(prediction)


def paint_available(
    ensemble: Ensemble,
    classes: tuple[ClassInfo, ...],
    suits: Callable[[Pipeline], bool],
    describe: Callable[[Member, Progress], FeatureMap],
    pixel_um: tuple[float, float] | None,
    progress: Progress = SILENT,
    show: Callable[[Prediction], object] | None = None,
) -> Prediction:
    """Paint each place of a scan from the modalities that show it, and say which it lacks."""

    def painted(fit: Ensemble, step: Progress) -> Prediction:
        maps = [describe(each, part) for each, part in step.part(0, 0.3).steps(fit.members)]
        return _in_step(paint(fit, classes, maps, pixel_um, step.part(0.3, 1), show), fit, ensemble)

    if not ensemble.companions:
        return painted(ensemble, progress)
    both, alone = ensemble.companions
    name = image_name(ensemble.members[0].pipeline.method)
    if not suits(ensemble.members[0].pipeline):
        note = f"Judged from the {name} image alone, without OCT. Expect less."
        return replace(painted(alone, progress), lacks="OCT", notes=(note,))
    bare = painted(ensemble, progress.part(0, 0.5))
    paired = suits(both.members[0].pipeline) and painted(both, progress.part(0.5, 1))
    if not (paired and paired.calls.any()):
        note = f"Judged from the OCT alone: it has no aligned {name} image. Expect less."
        return replace(bare, lacks=name, notes=(note,))
    shown = paired.calls != NO_TISSUE
    rest = 1 - float(np.count_nonzero(shown) / np.count_nonzero(bare.calls))
    note = f"{rest:.0%} of its tissue lies off the {name} image, and is judged from the OCT alone."
    merged = replace(
        paired,
        calls=np.where(shown, paired.calls, bare.calls),
        probabilities=np.where(shown, paired.probabilities, bare.probabilities),
        lacks=name if rest > _MOSTLY else None,
        notes=(note,) * (rest >= 0.01),
    ).with_threshold(ensemble.rule.threshold)
    why = (bare if rest > _MOSTLY else paired).not_judged or "Most of its tissue has no call."
    return replace(merged, not_judged=why if merged.no_call_share > _MOSTLY else None)


def _in_step(prediction: Prediction, fit: Ensemble, model: Ensemble) -> Prediction:
    """Bend a companion's suspicion so that its own extent and threshold fall on the model's. One
    threshold then serves the whole overlay."""
    own, wanted = fit.rule, fit.stands_for
    if wanted is None or own.threshold is None or wanted.threshold is None:
        return prediction
    knots = [(0.0, 0.0), (own.threshold, wanted.threshold), (1.0, 1.0)]
    if own.extent < own.threshold and wanted.extent < wanted.threshold:
        knots.insert(1, (own.extent, wanted.extent))
    before = prediction.suspicion().clip(1e-6, 1 - 1e-6)
    after = np.interp(before, *np.transpose(knots)).astype(np.float32)
    ill = prediction.suspicious[:, None, None]
    bent = prediction.probabilities * np.where(ill, after / before, (1 - after) / (1 - before))
    bent /= np.maximum(bent.sum(axis=0), 1e-6)
    rule = model.rule.but(least_pixels=prediction.rule.least_pixels)
    return replace(prediction, probabilities=bent, rule=rule).with_threshold(rule.threshold)


def paint(
    ensemble: Ensemble,
    classes: tuple[ClassInfo, ...],
    maps: Sequence[FeatureMap],
    pixel_um: tuple[float, float] | None,
    progress: Progress = SILENT,
    show: Callable[[Prediction], object] | None = None,
) -> Prediction:
    """Turn a scan's feature maps, one for each of the ensemble's members, into its overlay."""
    first, rule = maps[0], ensemble.rule
    tissue, plane = first.tissue, first.pipeline.profile.kind.plane
    if first.pipeline.dense:
        finer = first.size.prod() / np.prod(first.pipeline.window)
        rule = rule.but(least_pixels=round(rule.least_pixels * finer))

    def painted(sweeps: Sequence[Sweep], unspoken_code: int) -> Prediction:
        powers = [member.power for member in ensemble.members][: len(sweeps)]
        probabilities, unfamiliar, unspoken = blend_sweeps(sweeps, powers, tissue)
        calls = tissue.astype(np.uint8)
        calls[unfamiliar], calls[unspoken] = NO_CALL, unspoken_code
        return Prediction(classes, calls, probabilities, plane, pixel_um, rule).with_threshold(
            rule.threshold
        )

    unlike = ensemble.acquisitions.objection(first.acquisition)
    if why := unlike or ("" if tissue.any() else "No tissue was found in it."):
        even = np.repeat(tissue[None] / np.float32(len(classes)), len(classes), axis=0)
        return Prediction(classes, tissue * np.uint8(NO_CALL), even, plane, pixel_um, rule, why)
    sweeps: list[Sweep] = []
    for (member, features), step in progress.steps(
        list(zip(ensemble.members, maps, strict=True)), "Classifying"
    ):
        for so_far in sweep(member, features, ensemble.suspicious, step):
            if show and not sweeps and not member.pipeline.dense:
                show(painted([so_far], NO_TISSUE))
        sweeps.append(so_far)
    prediction = painted(sweeps, NO_CALL)
    if (share := prediction.no_call_share) > _MOSTLY:
        why = f"{share:.0%} of its tissue is unlike any that the model learnt from."
        return replace(prediction, not_judged=why)
    return prediction
