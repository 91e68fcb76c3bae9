"""What to tell apart, and how to test it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from napari_octclf.core.arrays import Ints
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.records import Record
from napari_octclf.evaluation.heldout import ClassInfo, Fold, Protocol, folds_by_place, make_folds
from napari_octclf.io.annotations import is_diagnosis
from napari_octclf.study.edit import in_doubt, name_key
from napari_octclf.study.records import TissueClass
from napari_octclf.study.state import State

TWO_THIRDS_SPLITS = 100


class Group(Record):
    """Some of a study's classes, which a model treats as one."""

    name: str
    class_ids: tuple[int, ...]


class Plan(Record):
    """How a recipe is trained and validated. With no ``groups``, each class stands for itself."""

    groups: tuple[Group, ...] = ()
    leave_out: Literal["patient", "site", "scanner"] = Field(
        default="patient",
        title="Test on an unseen",
        description="A site or scanner is held out whole, with all of its patients.",
    )
    protocol: Protocol = Field(
        default="default",
        title="How to deal out patients",
        description="By default a fifth of the patients is tested at a time, or fewer where 50 or "
        "more scans each have one label.",
    )
    repeats: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        title="Repeats",
        description="Runs with other seeds. Unset: one, or 100 splits for two-thirds.",
    )
    sensitivity: float | None = Field(
        default=None,
        ge=0.5,
        le=1,
        title="Sensitivity to aim for",
        description="The share of lesions to find, such as 0.95. Unset: the threshold allows "
        "one false area on five healthy scans.",
    )
    score_proposed: bool = Field(
        default=False,
        title="Also score areas that a model proposed",
        description="A model chose these regions, so scoring them flatters it.",
    )
    training_share: float = Field(
        default=1,
        gt=0,
        le=1,
        title="Share of training patients",
        description="Below 1, each fold learns from fewer patients, as for a learning curve.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        title="Number of the random draw",
        description="The same number always gives the same result.",
    )

    @property
    def n_repeats(self) -> int:
        return self.repeats or (TWO_THIRDS_SPLITS if self.protocol == "two-thirds" else 1)


DEFAULT_PLAN = Plan()


def plan_folds(state: State, plan: Plan, patients: Ints, labels: Ints) -> list[Fold]:
    """Return the folds for rows with these patient ids and labels."""
    if plan.leave_out == "patient":
        return make_folds(patients, labels, plan.protocol, plan.n_repeats, plan.seed)
    places, ids = defaultdict(set), set(patients.tolist())
    for scan in filter(state.may_teach, state.scans.values()):
        place = state.specimens[scan.specimen_id].site if plan.leave_out == "site" else scan.scanner
        if (patient := state.patient_of(scan)).id in ids:
            if not place:
                raise OctclfError(
                    f"No {plan.leave_out} is recorded for {scan.name} of {patient.name}. "
                    "Fill it in for every scan, or leave out patients."
                )
            places[patient.id].add(name_key(place))
    folds = folds_by_place(places, plan.repeats or 1)
    if not any(fold.number for fold in folds):
        raise OctclfError(
            f"All patients share one {plan.leave_out}, so none can be left out. "
            "Add patients from another, or leave out patients."
        )
    return folds


def class_named(state: State, name: str) -> TissueClass:
    """Return one of a study's diagnoses."""
    for tissue in state.diagnoses:
        if name_key(tissue.name) == name_key(name):
            return tissue
    known = ", ".join(tissue.name for tissue in state.diagnoses) or "none yet"
    raise OctclfError(f"The study has no class called '{name}'. Its classes are: {known}.")


def group_of(state: State, name: str, class_names: Sequence[str]) -> Group:
    """Return a group of classes given by name."""
    return Group(name=name, class_ids=tuple(class_named(state, each).id for each in class_names))


def settle_groups(state: State, groups: Sequence[Group]) -> tuple[Group, ...]:
    """Return the groups that a plan means for a study as it now is."""
    if not groups:
        scans = [scan for scan in state.scans.values() if state.may_teach(scan)]
        specimens = {scan.specimen_id for scan in scans}
        drawn = [(scan.specimen_id, state.drawn_on_scan(scan.id)) for scan in scans]
        drawn += [
            (id_, state.drawn_on_slide(s.id)) for id_ in specimens for s in state.slides_of(id_)
        ]
        used: set[int | None] = {region.class_id for _, own in drawn for region in own}
        # Where a specimen's lesions are drawn, they say more than its diagnosis.
        suspect = {tissue.id for tissue in state.diagnoses if tissue.suspicious}
        marked = {id_ for id_, own in drawn if any(region.class_id in suspect for region in own)}
        used |= {state.specimens[id_].diagnosis_id for id_ in specimens - marked}
        # Format 1 made a class of such words as "n/a".
        named = (c for c in state.diagnoses if c.id in used and is_diagnosis(c.name))
        return tuple(Group(name=c.name, class_ids=(c.id,)) for c in named)
    members = [class_id for group in groups for class_id in group.class_ids]
    if not set(members) <= {tissue.id for tissue in state.diagnoses}:
        raise OctclfError("A class in this grouping has been merged or removed. Choose it again.")
    names = {name_key(group.name) for group in groups}
    if len(set(members)) < len(members) or len(names) < len(groups):
        raise OctclfError("A class or a name occurs in two groups. Use each only once.")
    return tuple(groups)


def class_infos(state: State, groups: Sequence[Group]) -> tuple[ClassInfo, ...]:
    """Return how some groups show. Each takes its first class's colour.

    While one is in doubt none is suspicious, or its tissue would be taught and cleared as harmless.
    """
    members = [[state.classes[class_id] for class_id in group.class_ids] for group in groups]
    marked = [any(tissue.suspicious for tissue in own) for own in members]
    settled = all(
        mark or not any(map(in_doubt, own)) for mark, own in zip(marked, members, strict=True)
    )
    return tuple(
        ClassInfo(name=group.name, colour=own[0].colour, suspicious=mark and settled)
        for group, own, mark in zip(groups, members, marked, strict=True)
    )
