import os
import shutil
from dataclasses import replace
from pathlib import Path

import platformdirs
import pytest
from hypothesis import settings

from napari_octclf.cli.app import main
from napari_octclf.methods import presets
from napari_octclf.simulation.cohort import TINY_COHORT
from napari_octclf.simulation.demo import make_demo
from napari_octclf.study.study import Study

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("OCTCLF_REFERENCE_DATA")
    if not folder:
        pytest.skip("OCTCLF_REFERENCE_DATA does not point at the public reference files")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _own_register_of_outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder))
        patch.setattr(platformdirs, "user_state_path", lambda *_, **__: folder / "octclf")
        yield


@pytest.fixture(autouse=True)
def _no_locks_of_earlier_tests(_own_register_of_outputs):
    shutil.rmtree(platformdirs.user_state_path("octclf") / "locked", ignore_errors=True)


@pytest.fixture
def study(tmp_path):
    with Study.create(tmp_path / "study") as opened:
        yield opened


@pytest.fixture
def octclf(capsys):
    """Run the command in this process and return what it printed. A failure raises SystemExit."""

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def _tiny_demo(tmp_path_factory):
    return make_demo(
        tmp_path_factory.mktemp("tiny") / "demo", cohort=replace(TINY_COHORT, slides=True)
    )


@pytest.fixture
def tiny_study(_tiny_demo, tmp_path):
    """Four healthy and four HGS simulated volumes with aligned slides, and one unlabelled."""
    with Study(shutil.copytree(_tiny_demo, tmp_path / "tiny")) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _auto_without_weights(monkeypatch):
    """Keep ``auto`` the same whether or not this computer has pretrained weights."""
    monkeypatch.setattr(presets, "weights_present", lambda _: False)
