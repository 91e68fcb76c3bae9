"""Figures as tables of text, which the window, the reports and the command line all show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from napari_octclf.evaluation.figures import MEASURES, Confusion, Figures
from napari_octclf.evaluation.wording import (
    INTERVALS,
    TITLES,
    UNKNOWN,
    decimal,
    either,
    percent,
    written,
)

_RIGHT, _WRONG = (86, 180, 233), (230, 159, 0)


@dataclass(frozen=True)
class Table:
    """Text in rows and columns. ``shades`` holds light colours for some (row, column) cells."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    shades: Mapping[tuple[int, int], str] = field(default_factory=dict)


def figure_table(figures: Figures) -> Table:
    """Return every figure for regions and for patients."""
    levels = {"Per region": figures.per_region}
    notes = [INTERVALS]
    if figures.per_patient:
        levels["Per patient"] = figures.per_patient
        notes.append(
            f"Per patient, any {either(figures.positive)} region makes the patient positive."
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


def confusion_tables(figures: Figures) -> list[Table]:
    """Return the confusion matrix of regions, then that of patients. Shades are shares of a row."""
    repeated = " Each counts once in every repeat that held it out." * bool(figures.over_repeats)
    regions = _confusion(
        figures.confusion, figures.classes, f"Regions. Columns are calls.{repeated}"
    )
    if figures.per_patient is None:
        joint = figures.per_patient_and_class.confusion
        return [
            regions,
            _confusion(joint, figures.classes, f"Patients, by class. Columns are calls.{repeated}"),
        ]
    note = f"Patients, positive with any {either(figures.positive)} region. Columns are calls."
    names = [each.name for each in figures.per_patient.classes]
    return [regions, _confusion(figures.per_patient.confusion, names, note + repeated)]


def _confusion(confusion: Confusion, names: Sequence[str], note: str) -> Table:
    shades = {
        (true, called + 1): _tint(_RIGHT if true == called else _WRONG, n / max(sum(row), 1))
        for true, row in enumerate(confusion)
        for called, n in enumerate(row)
    }
    rows = [(name, *map(str, row)) for name, row in zip(names, confusion, strict=True)]
    return Table(("Labelled", *names), rows, note, shades)


def _tint(colour: tuple[int, int, int], share: float) -> str:
    return "#" + bytes(round(255 + (value - 255) * share**0.5) for value in colour).hex()
