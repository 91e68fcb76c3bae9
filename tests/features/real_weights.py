"""The real pretrained weights, for the tests that need them."""

from types import SimpleNamespace

import pytest

from napari_octclf.core.errors import OctclfError
from napari_octclf.features import pretrained


def real_weights(backbone):
    """Return the weights file, downloading it the first time. Skip where that cannot be done."""
    try:
        pretrained.download(backbone)
    except OctclfError as error:
        pytest.skip(str(error))
    return pretrained.weights_file(backbone)


def bare_computer(folder, monkeypatch):
    """From here on there are no weights, and no network to fetch them from."""
    from huggingface_hub import constants

    monkeypatch.setenv("OCTCLF_WEIGHTS", str(folder / "weights"))
    # The Windows installer puts weights under Python's own folder.
    monkeypatch.setattr(pretrained, "sys", SimpleNamespace(prefix=str(folder)))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
