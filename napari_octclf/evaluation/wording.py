"""Figures in plain sentences and tables, the same in the window, reports and command line.

They answer one question at a time: first "is it suspicious?", then "which subtype?".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from napari_octclf.evaluation.figures import Confusion, Figures, UnitFigures
from napari_octclf.evaluation.heldout import ClassInfo, RegionScore
from napari_octclf.evaluation.intervals import Estimate, patients_to_promise, predictive_values
from napari_octclf.evaluation.whole_scans import WholeScans

INTERVALS = "Brackets hold the likely range for new patients like these (a 95% interval)."
ASK_SUSPICIOUS = (
    "The classes are not yet divided into suspicious and not, so each has its own figures. "
    "Say which are suspicious, in the Label step or with octclf classes, and validate again."
)
UNKNOWN = "–"
_RIGHT, _WRONG = (86, 180, 233), (230, 159, 0)


@dataclass(frozen=True)
class TextTable:
    """Text in rows and columns.

    ``shades`` holds light colours for some (row, column) cells, and ``terms`` the technical names
    of some rows and columns, by their plain names.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    shades: Mapping[tuple[int, int], str] = field(default_factory=dict)
    terms: Mapping[str, str] = field(default_factory=dict)

    def termed(self, text: str) -> str:
        """Return a cell's text, followed by its technical name if it has one."""
        return f"{text} ({self.terms[text]})" if text in self.terms else text

    def lines(self) -> list[str]:
        """Return the table as text in aligned columns."""
        rows = [[*map(self.termed, row)] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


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


def mean_count(estimate: Estimate | None) -> str:
    """Write a mean count with its interval."""
    if estimate is None:
        return UNKNOWN
    return f"{estimate.value:.2f} ({estimate.low:.2f}–{estimate.high:.2f})"


def signed(estimate: Estimate) -> str:
    """Write a difference with its interval."""
    return f"{estimate.value:+.2f} ({estimate.low:+.2f} to {estimate.high:+.2f})".replace("-", "−")


def question(figures: Figures) -> str:
    """Return the question that ``figure_table`` answers."""
    return "Is it suspicious?" if figures.positive else "Which class is it?"


def headline(figures: Figures) -> dict[str, str]:
    """Return the few figures that sum a validation up, by their plain names."""
    regions = figures.per_region
    if scans := figures.whole_scans:
        lines = {
            "Lesions found": percent(scans.lesion_sensitivity),
            "False areas per healthy scan": mean_count(scans.false_areas_per_healthy_scan),
            "Match with the outlines, 0 to 1": decimal(scans.dice),
            "Patients found": percent(scans.patients_found),
            "Healthy left clear": percent(scans.patients_clear),
        }
    elif figures.positive:
        lines = {
            "Suspicious regions found": percent(regions.sensitivity),
            "Other regions cleared": percent(regions.specificity),
        }
    else:
        lines = {"Regions given the right class": percent(regions.accuracy)}
    return {name: value for name, value in lines.items() if value != UNKNOWN}


def describe(figures: Figures) -> list[str]:
    """Say what the main figures mean, one sentence to a line."""
    tested, *cautions = context(figures)
    scans = figures.whole_scans
    return [tested, *(_describe_scans(scans) if scans else _describe_regions(figures)), *cautions]


def context(figures: Figures) -> list[str]:
    """Say what was tested, and what to bear in mind beside ``figure_table``."""
    scans = figures.whole_scans
    tested = count(scans.n_scans, "whole scan") if scans else count(figures.n_regions, "region")
    patients = count(scans.n_patients if scans else figures.n_patients, "patient")
    lines = [f"Tested on {tested} of {patients} that the model had not seen."]
    if scans and scans.patients_found and not scans.n_lesions:
        lines.append("Without outlines, nothing shows whether it marks the right place.")
    if scans and not scans.n_healthy_scans:
        lines.append("No scan was wholly healthy, so false areas could not be counted.")
    if scans and scans.scans_not_judged:
        lines.append(
            f"It did not judge {count(scans.scans_not_judged, 'scan')}. "
            "No lesion there counts as found, and no patient as clear."
        )
    if not scans and figures.withheld and figures.withheld.value:
        lines.append(
            f"It would make no call on {percent(figures.withheld)} of regions. "
            "They still count in these figures."
        )
    ranked = figures.per_patient if scans else figures.suspicious_regions or figures.per_region
    if ranked and ranked.auc and ranked.auc.low <= 0.5:
        task = "tells patients apart" if scans else "does"
        lines.append(f"These patients do not show that it {task} better than guessing.")
    return lines + [ASK_SUSPICIOUS] * (not figures.positive)


def _describe_scans(scans: WholeScans) -> list[str]:
    lines = []
    if scans.lesion_sensitivity:
        lesions = count(scans.n_lesions, "lesion")
        lines.append(f"It found {percent(scans.lesion_sensitivity)} of the {lesions}.")
    elif scans.patients_found:
        lines.append(f"It marked {percent(scans.patients_found)} of the patients with disease.")
    if scans.dice:
        lines.append(f"Its areas match the outlines by {decimal(scans.dice)}, where 1 is perfect.")
    if false := scans.false_areas_per_healthy_scan:
        lines.append(f"It marked {mean_count(false)} false areas for each healthy scan.")
    if scans.patients_clear:
        lines.append(f"It left {percent(scans.patients_clear)} of the healthy patients clear.")
    if scans.subtype_right:
        lines.append(f"It named the subtype of {percent(scans.subtype_right)} of lesions it found.")
    return lines


def _describe_regions(figures: Figures) -> list[str]:
    level, lines = figures.per_region, []
    if figures.positive and level.sensitivity:
        suspicious = "suspicious" if figures.positive[1:] else figures.positive[0]
        lines.append(f"It found {percent(level.sensitivity)} of the {suspicious} regions.")
    if figures.positive and level.specificity:
        lines.append(f"It cleared {percent(level.specificity)} of the other regions.")
    if figures.subtype_accuracy:
        lines.append(f"It named the subtype of {percent(figures.subtype_accuracy)} of those found.")
    if not figures.positive:
        lines += [
            f"It recognised {percent(each.sensitivity)} of the {each.name} regions."
            for each in level.classes
            if each.sensitivity
        ]
    return lines


def promise(figures: Figures, target: float | None) -> list[str]:
    """Say whether a sensitivity that was aimed for can be promised for new patients."""
    scans, level = figures.whole_scans, figures.per_patient
    found = (
        scans.lesion_sensitivity or scans.patients_found
        if scans
        else figures.per_region.sensitivity
    )
    if target is None or found is None or level is None:
        return []
    aim, patients = f"The aim of finding {target:.0%}", level.classes[1].patients
    if found.low >= target:
        return [f"{aim} was met, and these patients are enough to expect it of new ones."]
    outcome = f"{aim} was {'met' if found.value >= target else 'missed'} here."
    if (needed := patients_to_promise(target)) is None:
        return [f"{outcome} No number of patients can promise it."]
    if patients < needed:
        return [
            f"{outcome} There are too few patients to promise it: that takes at least {needed} "
            f"with disease and no miss, and this test had {patients}."
        ]
    return [f"{outcome} It cannot be promised: new patients may give as little as {found.low:.0%}."]


def at_prevalence(figures: Figures, prevalence: float) -> tuple[Estimate | None, Estimate | None]:
    """Return a patient's positive and negative predictive value where disease is this common."""
    level = figures.per_patient
    if not (level and level.sensitivity and level.specificity):
        return None, None
    return predictive_values(level.sensitivity, level.specificity, prevalence)


def predictive_text(figures: Figures, prevalence: float) -> str:
    positive, negative = at_prevalence(figures, prevalence)
    parts = [
        f"{percent(positive)} of those that it marks would have it" * bool(positive),
        f"{percent(negative)} of those that it leaves clear would be healthy" * bool(negative),
    ]
    if not any(parts):
        return "To say what a result is worth, test patients both with and without disease."
    said = ", and ".join(filter(None, parts))
    return f"Where {prevalence * 100:g}% of patients have disease, {said}."


def calibration_note(figures: Figures) -> str:
    if (found := figures.calibration) is None:
        return ""
    return (
        "On the diagonal, a region's probability comes true that often (calibration). The gap is "
        f"{found.error * 100:.0f} percentage points (Brier score {found.brier:.3f}). "
        "Probabilities assume equally common classes."
    )


def call_text(score: RegionScore, classes: Sequence[ClassInfo]) -> str:
    """Write one region's call, such as ``called HGS at 83%``."""
    call = f"{classes[score.predicted].name} at {score.probabilities[score.predicted]:.0%}"
    return f"no call (else {call})" if score.withheld else f"called {call}"


def figure_table(figures: Figures) -> TextTable:
    """Return the headline: that of whole scans or, where there are none, that of regions."""
    if (scans := figures.whole_scans) is None:
        return region_table(figures)
    healthy, lesions = (
        count(scans.n_healthy_scans, "healthy scan"),
        count(scans.n_lesions, "lesion"),
    )
    where = " in the right place" * bool(scans.n_lesions)
    ranked = figures.per_patient.auc if figures.per_patient else None
    rows = [
        ("Lesions found", percent(scans.lesion_sensitivity), lesions, "Lesion sensitivity"),
        *(
            (f"of those {each.name}", percent(each.found), count(each.lesions, "lesion"), "")
            for each in scans.by_size
            if scans.by_size[1:]
        ),
        (
            "False areas for each healthy scan",
            mean_count(scans.false_areas_per_healthy_scan),
            healthy,
            "False positives per scan",
        ),
        (
            "Match with the outlines",
            decimal(scans.dice),
            count(scans.n_outlined_scans, "outlined scan"),
            "Mean Dice",
        ),
        (
            f"Patients with disease found{where}",
            percent(scans.patients_found),
            count(scans.n_diseased_patients, "patient"),
            "Sensitivity",
        ),
        (
            "Healthy patients left clear",
            percent(scans.patients_clear),
            count(scans.n_patients - scans.n_diseased_patients, "patient"),
            "Specificity",
        ),
        ("Disease ranked above health", decimal(ranked), count(scans.n_patients, "patient"), "AUC"),
        (
            "Healthy tissue marked or not judged",
            percent(scans.healthy_called_or_withheld),
            healthy,
            "",
        ),
        ("Scans not judged", str(scans.scans_not_judged), count(scans.n_scans, "scan"), ""),
        (
            "Lesions found over all thresholds",
            UNKNOWN if scans.froc_score is None else f"{scans.froc_score:.2f}",
            lesions,
            "FROC score",
        ),
    ]
    found = " A lesion is found when a quarter of it is marked." * bool(scans.n_lesions)
    return _with_terms(("Whole scans", "Result", "Out of"), rows, INTERVALS + found)


def region_table(figures: Figures) -> TextTable:
    """Return whether regions were called suspicious rightly or, with no such class, named so."""
    if not figures.positive:
        return _regions(figures, figures.per_region, _NAMING)
    two = len(figures.classes) == 2
    # The figures in a model file of format 1 have no AUC of suspicious against the rest.
    level = figures.suspicious_regions or figures.per_region.but(
        auc=figures.per_region.auc if two else None
    )
    return _regions(figures, level, _FINDING | (_RIGHT_CLASS if two else {}))


def subtype_table(figures: Figures) -> TextTable | None:
    """Return how well the classes are named, where that is more than being found."""
    if not figures.positive or len(figures.classes) == 2:
        return None
    level, scans = figures.per_region, figures.whole_scans
    rows = [
        (
            "Found lesions given the right subtype",
            percent(scans.subtype_right if scans else None),
            "",
        ),
        ("Found lesions left uncertain", percent(scans.subtype_uncertain if scans else None), ""),
        ("Found regions given the right subtype", percent(figures.subtype_accuracy), ""),
        *((name, _written(level, measure), term) for measure, (name, term) in _NAMING.items()),
    ]
    table = _with_terms(("Subtypes", "Result"), rows, "")
    return table if table.rows else None


_FINDING = {
    "sensitivity": ("Suspicious regions found", "Region sensitivity"),
    "specificity": ("Other regions cleared", "Region specificity"),
    "auc": ("Suspicious ranked above the others", "AUC"),
}
_RIGHT_CLASS = {
    "accuracy": ("Regions given the right class", "Accuracy"),
    "balanced_accuracy": ("The same, with classes counted equally", "Balanced accuracy"),
}
_NAMING = _RIGHT_CLASS | {"auc": ("Each class ranked above the rest", "Mean AUC")}


def _written(level: UnitFigures, measure: str) -> str:
    return (decimal if measure == "auc" else percent)(level.figure(measure))


def _regions(
    figures: Figures, level: UnitFigures, names: Mapping[str, tuple[str, str]]
) -> TextTable:
    header, notes = [count(figures.n_regions, "region"), "Result"], [INTERVALS]
    rows = [[name, _written(level, measure)] for measure, (name, _) in names.items()]
    if spreads := figures.over_repeats:
        header.append(f"Mean ± standard error, {max(s.repeats for s in spreads.values())} repeats")
        notes.append("The standard error shows the effect of seed and split, not of patients.")
        for row, measure in zip(rows, names, strict=True):
            same = level.figure(measure) == figures.per_region.figure(measure)
            spread = spreads.get(measure) if same else None
            row.append(f"{spread.mean:.3f} ± {spread.standard_error:.3f}" if spread else UNKNOWN)
    termed = [(*row, term) for row, (_, term) in zip(rows, names.values(), strict=True)]
    return _with_terms(header, termed, " ".join(notes))


def _with_terms(header: Sequence[str], rows: Sequence[Sequence[str]], note: str) -> TextTable:
    """Make a table of the rows that have a result. Each ends in its technical name, if any."""
    known = [row for row in rows if row[1] != UNKNOWN]
    terms = {row[0]: row[-1] for row in known if row[-1]}
    return TextTable(header, [row[:-1] for row in known], note, terms=terms)


def class_table(figures: Figures) -> TextTable:
    """Return each class's regions against the rest."""
    terms = {"Recognised": "Sensitivity", "Ranked above the rest": "AUC"}
    if not figures.positive:
        terms["Others not called so"] = "Specificity"
    rows = [
        (c.name, str(c.patients), percent(c.sensitivity), decimal(c.auc), percent(c.specificity))
        for c in figures.per_region.classes
    ]
    return TextTable(
        ("Class", "Patients", *terms),
        [row[: len(terms) + 2] for row in rows if figures.n_regions],
        "Each class's regions against all the others." * bool(figures.n_regions),
        terms=terms,
    )


def confusion_table(figures: Figures) -> TextTable:
    """Return the confusion matrix of regions. Shades are shares of a row."""
    repeated = " Each counts once in every repeat that held it out." * bool(figures.over_repeats)
    return _confusion(figures.confusion, figures.classes, f"Regions. Columns are calls.{repeated}")


def _confusion(confusion: Confusion, names: Sequence[str], note: str) -> TextTable:
    shades = {
        (true, called + 1): _tint(_RIGHT if true == called else _WRONG, n / max(sum(row), 1))
        for true, row in enumerate(confusion)
        for called, n in enumerate(row)
    }
    rows = [(name, *map(str, row)) for name, row in zip(names, confusion, strict=True)]
    return TextTable(("Labelled", *names), rows, note, shades)


def _tint(colour: tuple[int, int, int], share: float) -> str:
    return "#" + bytes(round(255 + (value - 255) * share**0.5) for value in colour).hex()
