"""Figures in plain words, the same in the window, the reports and the command line."""

from dataclasses import dataclass

from napari_octclf.evaluation.figures import MEASURES, Figures, Level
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
UNKNOWN = "–"


@dataclass(frozen=True)
class Table:
    """Text in rows and columns, ready to show. ``note`` explains it."""

    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    note: str = ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(estimate: Estimate | None) -> str:
    """Write a share with its interval, such as ``91% (78–97%)``."""
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:.0%} ({min(estimate.low, 0.99) * 100:.0f}–{estimate.high:.0%})"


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
    level, positive = figures.per_region, " or ".join(figures.positive)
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
    return lines


def figure_table(figures: Figures) -> Table:
    """Return every figure for regions and for patients."""
    levels = {"Per region": figures.per_region}
    notes = [INTERVALS]
    if figures.per_patient:
        levels["Per patient"] = figures.per_patient
        notes.append(
            f"Per patient, any {' or '.join(figures.positive)} region makes the patient positive."
        )
    else:
        notes.append("Sensitivity and specificity are means over the classes.")
    levels["Per patient and class"] = figures.per_patient_and_class
    notes.append("Per patient and class, a patient's regions of one class get one joint call.")
    columns = {name: [written(each, m) for m in MEASURES] for name, each in levels.items()}
    if spreads := figures.over_repeats:
        repeats = max(spread.repeats for spread in spreads.values())
        columns[f"Mean ± standard error, {repeats} repeats"] = [
            f"{s.mean:.3f} ± {s.standard_error:.3f}" if (s := spreads.get(m)) else UNKNOWN
            for m in MEASURES
        ]
        notes.append("The standard error shows the effect of seed and split, not of patients.")
    rows = zip((TITLES[measure] for measure in MEASURES), *columns.values(), strict=True)
    return Table(("", *columns), tuple(rows), " ".join(notes))


def class_table(figures: Figures) -> Table:
    """Return each class's region-level figures against the rest."""
    return Table(
        ("Class", "Patients", "Sensitivity", "Specificity", "AUC"),
        tuple(
            (
                c.name,
                str(c.patients),
                percent(c.sensitivity),
                percent(c.specificity),
                decimal(c.auc),
            )
            for c in figures.per_region.classes
        ),
        "Each class against all the others, per region.",
    )


def calibration_note(figures: Figures) -> str:
    found = figures.calibration
    return (
        "On the diagonal, a stated probability comes true that often. The mean gap is "
        f"{found.error * 100:.0f} percentage points, and the Brier score {found.brier:.3f}. "
        "Probabilities assume equally common classes."
    )
