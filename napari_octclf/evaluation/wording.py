"""Figures in plain words, the same in the window, the reports and the command line."""

from collections.abc import Sequence

from napari_octclf.evaluation.figures import Figures, Level
from napari_octclf.evaluation.heldout import ClassInfo, RegionScore
from napari_octclf.evaluation.intervals import Estimate

TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
}
INTERVALS = (
    "Brackets hold 95% intervals over patients, for what a model trained on all of these patients "
    "would get on new ones like them."
)
ROC_NOTE = "Each curve is one class against the rest, per region. A dot marks the calls as made."
UNKNOWN = "–"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def either(names: Sequence[str]) -> str:
    """Write ``a, b or c``."""
    return " or ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def percent(estimate: Estimate | None) -> str:
    """Write a share with its interval, such as ``91% (78–97%)``."""
    if estimate is None:
        return UNKNOWN
    # One miss in 300 must not read as none.
    rounds_away = 0 < min(estimate.value, 1 - estimate.value) <= 0.005
    value = f"{estimate.value:.{2 if rounds_away else 0}%}"
    return f"{value} ({min(estimate.low, 0.99) * 100:.0f}–{estimate.high:.0%})"


def decimal(estimate: Estimate | None) -> str:
    """Write an AUC with its interval. Rounding never makes it 1.00–1.00."""
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:.2f} ({min(estimate.low, 0.99):.2f}–{estimate.high:.2f})"


def signed(estimate: Estimate) -> str:
    """Write a difference with its interval."""
    return f"{estimate.value:+.2f} ({estimate.low:+.2f} to {estimate.high:+.2f})".replace("-", "−")


def written(level: Level, measure: str) -> str:
    return (decimal if measure == "auc" else percent)(level.figure(measure))


def describe(figures: Figures) -> list[str]:
    """Say what the figures mean, one sentence to a line."""
    level, positive = figures.per_region, either(figures.positive)
    lines = [
        f"Tested on {count(figures.n_regions, 'region')} of {count(figures.n_patients, 'patient')} "
        "that the model had not seen."
    ]
    if positive and level.sensitivity:
        lines.append(f"It found {percent(level.sensitivity)} of the {positive} regions.")
    if positive and level.specificity:
        lines.append(f"It cleared {percent(level.specificity)} of the other regions.")
    lines.append(f"It named the right class for {percent(level.accuracy)} of all regions.")
    if level.auc:
        lines.append(f"Its AUC is {decimal(level.auc)}, where 0.5 is guessing and 1 is perfect.")
    if level.auc and level.auc.low <= 0.5:
        lines.append("These patients do not show that it does better than guessing.")
    if figures.withheld.value:
        lines.append(
            f"It would make no call on {percent(figures.withheld)} of regions. "
            "They still count in these figures."
        )
    else:
        lines.append("It made a call on every region.")
    return lines


def calibration_note(figures: Figures) -> str:
    found = figures.calibration
    return (
        "On the diagonal, a stated probability comes true that often. The mean gap is "
        f"{found.error * 100:.0f} percentage points, and the Brier score {found.brier:.3f}. "
        "Probabilities assume equally common classes."
    )


def call_text(score: RegionScore, classes: Sequence[ClassInfo]) -> str:
    """Write one region's call, such as ``called HGS at 83%``."""
    call = f"{classes[score.predicted].name} at {score.probabilities[score.predicted]:.0%}"
    return f"no call (else {call})" if score.withheld else f"called {call}"
