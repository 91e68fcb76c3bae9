"""How the AUC grows with the number of training patients, and what that says about more."""

from collections.abc import Mapping

from napari_octclf.core.records import Record
from napari_octclf.evaluation.intervals import Estimate, Statistic, difference
from napari_octclf.evaluation.wording import decimal, signed

# A gain in AUC, for twice the patients, that is worth recruiting for.
WORTHWHILE = 0.02


class CurvePoint(Record):
    patients: int
    auc: Estimate


class LearningCurve(Record):
    """``gain`` is the AUC with all training patients less that with about half of them."""

    method: str
    points: tuple[CurvePoint, ...]
    gain: Estimate
    verdict: str


def draw_curve(method: str, aucs: Mapping[int, Statistic]) -> LearningCurve:
    """Return the curve through AUCs that were measured on the same held-out patients.

    Parameters
    ----------
    aucs
        The AUC for each of at least two numbers of training patients.
    """
    *fewer, full = sizes = sorted(aucs)
    half = min(fewer, key=lambda size: abs(size - full / 2))
    gain = difference(aucs[full], aucs[half])
    change = f"Going from {half} to {full} training patients changed the AUC by {signed(gain)}."
    return LearningCurve(
        method=method,
        points=tuple(CurvePoint(patients=n, auc=aucs[n].estimate()) for n in sizes),
        gain=gain,
        verdict=f"{_advice(aucs[full].estimate(), gain)} {change}",
    )


def _advice(auc: Estimate, gain: Estimate) -> str:
    if gain.low > 0:
        return "More patients would very likely help: the curve is still rising."
    if auc.low <= 0.5:
        return (
            "It is too early to tell whether more patients would help: the model does not yet do "
            "clearly better than guessing."
        )
    if auc.value >= 1 - WORTHWHILE:
        return (
            f"More patients have little left to add to an AUC of {decimal(auc)}, "
            "but they would make it more certain."
        )
    if gain.value >= WORTHWHILE:
        return "More patients would probably help: the curve seems to be rising."
    if gain.high <= 2.5 * WORTHWHILE:
        return (
            "More patients would probably add little: the curve has levelled off. "
            "Try another method, or check the labels."
        )
    return (
        "The curve looks level, but these patients are too few to rule out a gain. "
        "More would at least make the figures more certain."
    )
