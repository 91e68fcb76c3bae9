"""Immutable, validated records, and the content keys made from them."""

import hashlib
import json
import warnings
from collections.abc import Iterator
from functools import cache, cached_property
from importlib.metadata import entry_points
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, model_serializer
from pydantic_core import to_jsonable_python

from napari_octclf.core.errors import OctclfError

EXTRACTOR_GROUP = "napari_octclf.extractors"
CLASSIFIER_GROUP = "napari_octclf.classifiers"


class Record(BaseModel):
    """An immutable value that is checked when made and stored as JSON."""

    model_config = ConfigDict(
        frozen=True,
        # Building every record's checks on import would slow each start.
        defer_build=True,
        extra="forbid",
        allow_inf_nan=False,
        # A field's alias is its name in stored files, which never changes.
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def but(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})


class Part(Record):
    """A view, extractor or classifier: its fields are its settings, from which its form is made.

    Give each field a ``title`` and a ``description`` for that form. ``name`` is written into model
    files, so it never changes once released.
    """

    name: ClassVar[str]
    title: ClassVar[str]

    @model_serializer(mode="wrap")
    def _with_name(self, dump_fields: Any) -> dict[str, Any]:
        package = _extension_of(type(self).__module__)
        return {"name": self.name, **dump_fields(self)} | (
            {"extension": package} if package else {}
        )


P = TypeVar("P", bound=Part)


class MissingPartError(OctclfError):
    """A method names an extractor or classifier that is not installed here."""


class Registry(Generic[P]):
    """The parts of one kind, by name: our own, then those that other packages offer.

    Such a package names a subclass of ``base`` in an entry point of ``group``. One that cannot be
    loaded is passed over with a warning, so that it never stops the rest of the program.
    """

    def __init__(
        self, kind: str, *parts: type[P], base: type[Part] = Part, group: str | None = None
    ) -> None:
        self._kind, self._base, self._group = kind, base, group
        self._own = {part.name: part for part in parts}
        self._problems: list[str] = []

    @cached_property
    def extensions(self) -> dict[str, type[P]]:
        found: dict[str, type[P]] = {}
        for entry in entry_points(group=self._group) if self._group else ():
            try:
                part = entry.load()
                self._check(part, found)
                found[part.name] = part
            except Exception as error:  # noqa: BLE001  Others' code may raise anything.
                package = entry.dist.name if entry.dist else entry.module
                self._problems.append(
                    f"The {self._kind} '{entry.name}' of {package} could not be loaded: {error}"
                )
                warnings.warn(self._problems[-1], stacklevel=1)
        return found

    def _check(self, part: Any, found: dict[str, type[P]]) -> None:
        if not (isinstance(part, type) and issubclass(part, self._base)):
            raise TypeError(f"it is no subclass of {self._base.__name__}.")
        if lacking := [name for name in part.__class_vars__ if not hasattr(part, name)]:
            raise TypeError(f"it has no {' and no '.join(sorted(lacking))}.")
        if part.name in self._own or part.name in found:
            raise TypeError(f"the name '{part.name}' is taken.")
        # Its form starts from the defaults.
        part()

    def __iter__(self) -> Iterator[type[P]]:
        return iter([*self._own.values(), *self.extensions.values()])

    def __getitem__(self, name: str) -> type[P]:
        return self._find(name, None)

    def _find(self, name: str, package: str | None) -> type[P]:
        if part := self._own.get(name) or self.extensions.get(name):
            return part
        message = (
            f"This needs the {self._kind} '{name}' from the extension {package}. "
            "Install that package beside napari-octclf, and start again."
            if package
            else f"There is no {self._kind} called '{name}' on this computer. Choose one of: "
            f"{', '.join(each.name for each in self)}, or install the extension that offers it."
        )
        raise MissingPartError(" ".join([message, *self._problems]))

    def revive(self, stored: Any) -> Any:
        """Turn a part's stored form back into the part. Anything else passes through."""
        if not isinstance(stored, dict):
            return stored
        settings = dict(stored)
        part = self._find(settings.pop("name", ""), settings.pop("extension", None))
        return part.model_validate(settings)


@cache
def _extension_of(module: str) -> str | None:
    """Return the name under which another package's module is installed."""
    top = module.partition(".")[0]
    if top == "napari_octclf":
        return None
    groups = (EXTRACTOR_GROUP, CLASSIFIER_GROUP)
    ours = (entry for group in groups for entry in entry_points(group=group))
    entry = next((each for each in ours if each.module.partition(".")[0] == top), None)
    return entry.dist.name if entry and entry.dist else None


def content_key(*values: object) -> str:
    """Return a short name that changes whenever one of the values does."""
    text = json.dumps(to_jsonable_python(values, bytes_mode="hex"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
