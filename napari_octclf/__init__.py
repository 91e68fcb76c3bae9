"""Review, label and classify OCT scans of tissue beside their H&E slides.

The functions here are loaded on first use, so that importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from napari_octclf.core.dll_loading import load_modules_under_the_gil
from napari_octclf.core.errors import OctclfError
from napari_octclf.core.long_paths import allow_long_paths

if TYPE_CHECKING:
    from napari_octclf.api import (
        download_weights,
        feature_table,
        import_manifest,
        load_model,
        maps,
        open_scan,
        open_study,
        train,
        validate,
    )

allow_long_paths()
load_modules_under_the_gil()

__version__ = "0.2.0"
__all__ = [
    "OctclfError",
    "download_weights",
    "feature_table",
    "import_manifest",
    "load_model",
    "maps",
    "open_scan",
    "open_study",
    "train",
    "validate",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("napari_octclf.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
