"""A trained model, and its file: safetensors arrays with one JSON record. It holds no code."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from napari_octclf import __version__
from napari_octclf.classifiers.base import Weights
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import writing
from napari_octclf.core.progress import SILENT, Progress
from napari_octclf.core.records import Record, content_key
from napari_octclf.evaluation.calling import CallRule
from napari_octclf.evaluation.figures import Figures
from napari_octclf.evaluation.heldout import ClassInfo
from napari_octclf.methods.fitting import Ensemble
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.painting import Member
from napari_octclf.methods.pipeline import Pipeline
from napari_octclf.methods.profile import MatchedScan, ScanProfile
from napari_octclf.optics.prepared import PreparedScan
from napari_octclf.optics.quality import AcquisitionRange

FORMAT_VERSION = 2
MODEL_SUFFIX = ".octclf"


def software_versions() -> dict[str, str]:
    """Return the versions that a result depends on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "scikit-image")}
    return {"napari-octclf": __version__, **libraries}


@cache
def scan_token(identity: str) -> str:
    """Return what a model keeps of a training scan: enough to know it again, and nothing more."""
    return content_key("trained on", identity)[:16]


class ModelCard(Record):
    """What a model says about itself. It names no patient and no file.

    ``members`` names the study's classes that each of ``classes`` joins.
    ``patients`` and ``regions`` count the training data of each class, and ``left_out`` the
    regions that could not be used. ``figures`` are those of a validation of the same recipe on the
    same labels, if there was one. ``labels_key`` is that of the study that it learnt from.
    """

    name: str
    classes: tuple[ClassInfo, ...]
    members: tuple[tuple[str, ...], ...]
    patients: tuple[int, ...]
    regions: tuple[int, ...]
    simulated: bool
    seed: int
    sensitivity: float | None
    trained: str
    labels_key: str = Field(alias="stamp")
    versions: dict[str, str]
    scan_tokens: tuple[str, ...]
    left_out: int = 0
    figures: Figures | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model. ``notes`` say why regions were left out. They are not saved."""

    card: ModelCard
    ensemble: Ensemble
    notes: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        """A short name that tells this model from any other."""
        return _digest(*_pack(self))[:16]

    @cached_property
    def map_key(self) -> str:
        """A name for its probabilities, which stays the same when its threshold is moved."""
        return self.with_threshold(None).key

    def with_threshold(self, threshold: float | None) -> "Model":
        """Return it with another threshold. Figures measured at the old one are dropped."""
        rule = self.ensemble.rule.but(threshold=threshold)
        card = self.card.but(figures=None, sensitivity=None)
        return replace(self, card=card, ensemble=replace(self.ensemble, rule=rule))

    @property
    def classes(self) -> tuple[ClassInfo, ...]:
        return self.card.classes

    @property
    def profile(self) -> ScanProfile:
        return self.ensemble.members[0].pipeline.profile

    @property
    def recipe(self) -> Recipe:
        """The methods that it uses."""
        methods = tuple(each.pipeline.method for each in self.ensemble.members)
        return Recipe(name=self.card.name, methods=methods)

    def match(self, prepared: PreparedScan, progress: Progress = SILENT) -> MatchedScan:
        """Bring a scan to the acquisition of the training scans, or say why it cannot be."""
        return self.profile.match(prepared, self.ensemble.acquisitions, progress)

    def has_seen(self, identity: str) -> bool:
        """Whether it was trained on the scan with this identity."""
        return scan_token(identity) in self._scan_tokens

    @cached_property
    def _scan_tokens(self) -> frozenset[str]:
        return frozenset(self.card.scan_tokens)


class _StoredMember(Record):
    pipeline: Pipeline = Field(alias="reader")
    window: tuple[int, int]
    power: float


class _StoredEnsemble(Record):
    members: tuple[_StoredMember, ...]
    threshold: float | None
    calibrated: bool
    # Format 1 has only the threshold, which applies to each pixel by itself.
    rule: CallRule = CallRule()
    acquisitions: AcquisitionRange = AcquisitionRange()
    stands_for: CallRule | None = None

    @classmethod
    def of(cls, ensemble: Ensemble, **more: object) -> Self:
        members = tuple(
            _StoredMember(pipeline=each.pipeline, window=each.window, power=each.power)
            for each in ensemble.members
        )
        return cls(
            members=members,
            threshold=ensemble.rule.threshold,
            rule=ensemble.rule.but(threshold=None),
            calibrated=ensemble.calibrated,
            acquisitions=ensemble.acquisitions,
            stands_for=ensemble.stands_for,
            **more,
        )


class _Stored(_StoredEnsemble):
    """Arrays are numbered by member, and a companion's members follow the model's own."""

    card: ModelCard
    companions: tuple[_StoredEnsemble, ...] = ()


def _digest(text: str, arrays: Weights) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _pack(model: Model) -> tuple[str, Weights]:
    ensemble = model.ensemble
    companions = [_StoredEnsemble.of(each) for each in ensemble.companions]
    stored = _Stored.of(ensemble, card=model.card, companions=companions).model_dump_json()
    members = [member for each in (ensemble, *ensemble.companions) for member in each.members]
    arrays = {
        f"{index}/{group}/{name}": np.asarray(array, order="C")
        for index, member in enumerate(members)
        for group, weights in (("weights", member.weights), ("yardstick", member.familiar))
        for name, array in weights.items()
    }
    return stored, arrays


def save_model(model: Model, path: Path) -> None:
    """Write a model file."""
    stored, arrays = _pack(model)
    header = {
        "octclf_format": str(FORMAT_VERSION),
        "model": stored,
        "sha256": _digest(stored, arrays),
    }
    with writing(path, "model") as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, header))


def load_model(path: Path) -> Model:
    """Read a model file of this or an earlier format."""
    if not path.is_file():
        raise OctclfError(f"There is no model file at {path}. Choose one that Train has saved.")
    damaged = OctclfError(
        f"{path} is damaged or is not a model file. Use another copy, or train the model again."
    )
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            _check_format(path, int(header["octclf_format"]))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header["model"], arrays):
            raise damaged
        stored = _Stored.model_validate_json(header["model"])
    except (SafetensorError, OSError, KeyError, ValueError, ValidationError) as error:
        raise damaged from error

    def group(prefix: str) -> Weights:
        return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}

    suspicious, numbers = np.array([each.suspicious for each in stored.card.classes]), count()

    def revived(fit: _StoredEnsemble) -> Ensemble:
        members = tuple(
            Member(m.pipeline, m.window, m.power, group(f"{i}/weights/"), group(f"{i}/yardstick/"))
            for m, i in zip(fit.members, numbers, strict=False)
        )
        rule = fit.rule.but(threshold=fit.threshold)
        return Ensemble(
            members, suspicious, rule, fit.calibrated, fit.acquisitions, stands_for=fit.stands_for
        )

    first, *companions = map(revived, (stored, *stored.companions))
    return Model(stored.card, replace(first, companions=tuple(companions)))


def _check_format(path: Path, found: int) -> None:
    if found > FORMAT_VERSION:
        raise OctclfError(
            f"{path} is in model format {found}, and this napari-octclf reads up to format "
            f"{FORMAT_VERSION}. Update napari-octclf to open it."
        )
