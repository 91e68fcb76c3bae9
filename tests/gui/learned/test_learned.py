import shutil

import numpy as np
import pytest

from napari_octclf.classifiers import networks
from napari_octclf.gui.learned import (
    FROM_FOLDER,
    ITEM,
    Insight,
    LossCurves,
    WeightsOffer,
    time_left,
)
from napari_octclf.gui.train.step import TrainStep
from napari_octclf.importing.add import import_manifest
from napari_octclf.methods.method import Recipe
from napari_octclf.methods.presets import recipe_named
from napari_octclf.simulation.cohort import write_cohort
from napari_octclf.study.study import Study
from napari_octclf.workflows.explain import texton_map
from napari_octclf.workflows.train import train
from tests.features.real_weights import bare_computer, real_weights
from tests.texture_study import make_texture_study

GRAINS = {"Healthy": 0.8, "HGS $x^": 2.0}


def choose(user, name):
    user.step("Train")
    user.choose(user.workspace.findChild(TrainStep).settings.method.presets, name)


@pytest.fixture
def pictures(user, tmp_path):
    return user.open(make_texture_study(tmp_path, GRAINS, each=3, mislabelled=False))


@pytest.fixture
def stick(tmp_path, monkeypatch):
    """A folder with ResNet-18's weights, brought to a computer that has none."""
    (tmp_path / "stick").mkdir()
    shutil.copyfile(real_weights("resnet18"), tmp_path / "stick" / "model.safetensors")
    bare_computer(tmp_path, monkeypatch)
    return tmp_path / "stick"


def test_weights_are_offered_once_for_auto_and_asked_for_before_a_run(stick, user, pictures):
    offer, session = user.workspace.findChild(WeightsOffer), user.workspace.session
    user.step("Train")
    assert "have learnt from photographs (ResNet-18 and DINOv2-small, 135 MB" in user.text(offer)
    user.press("Download")
    assert all(f"Could not download {n}" in user.told[-1] for n in ("ResNet-18", "DINOv2-small"))
    user.told.pop()
    user.press("No thanks")
    choose(user, "embedding")
    assert "This method needs" in user.text(offer)
    choose(user, "auto")
    assert not offer.isVisible()

    choose(user, "embedding")
    user.answer(None)
    user.press("Train")
    assert session.learning.model.value is None
    user.answer(FROM_FOLDER, stick)
    user.press("Train")
    assert session.learning.model.value.recipe.backbones == ["resnet18"]
    assert not offer.isVisible()


def test_without_pytorch_a_network_shows_its_install_line(monkeypatch, user, tmp_path):
    monkeypatch.setattr(networks, "find_spec", lambda _: None)
    user.open(make_texture_study(tmp_path, GRAINS, each=3))
    choose(user, "vgg")
    assert networks.INSTALL_DEEP in user.text()


def test_the_texton_map_and_histograms_take_the_overlays_place(user, workspace, pictures):
    session, insight = workspace.session, workspace.findChild(Insight)
    session.learning.model.set(train(pictures, recipe_named("textons-2d")))
    user.step("Predict")
    user.press("Predict on this scan")
    user.press("Why this call?")
    user.press("Show its patterns")
    expected = texton_map(session.learning.model.value, session.prepared)
    colours = workspace.pictures.enface.layers[ITEM].data.reshape(-1, 4)
    assert len(np.unique(colours, axis=0)) == len(np.unique(expected.textons))
    bars = [[bar.get_height() for bar in axes.patches] for axes in insight.plot.figure.axes]
    np.testing.assert_allclose(bars, [*expected.classes, expected.scan], atol=1e-6)
    assert session.learning.overlay_opacity.value == 0
    user.press("Back to the overlay")
    assert ITEM not in workspace.pictures.enface.layers
    assert workspace.pictures.enface.layers["prediction"].opacity > 0


def test_a_network_shows_live_losses_cancels_and_explains_a_spot(user, workspace, tmp_path, qtbot):
    pytest.importorskip("torch")
    with Study.create(tmp_path / "study") as made:
        import_manifest(made, write_cohort(tmp_path / "files"))
    study, curves = user.open(made.folder), workspace.findChild(LossCurves)
    choose(user, "cnn-3d")
    user.press("Validate", wait=False)
    qtbot.waitUntil(lambda: " left." in user.text(curves), timeout=120_000)
    qtbot.waitUntil(lambda: curves.plot.figure is not None, timeout=120_000)
    trained_on, stopping = (line.get_ydata() for line in curves.plot.figure.axes[0].lines[:2])
    assert 0.3 < trained_on[0] < 1.5
    assert np.isfinite(stopping).all()
    qtbot.waitUntil(workspace.status.cancel.isVisible)
    user.press(workspace.status.cancel)
    assert "Training has ended" in user.text(curves)
    assert not study.results.entries("validation")

    method = recipe_named("cnn-3d").methods[0]
    quick = Recipe.of(method.but(classifier=method.classifier.but(epochs=2)))
    workspace.session.learning.model.set(train(study, quick))
    user.step("Predict")
    user.press("Why this call?")
    user.press("Explain a spot")
    user.click(workspace.pictures.enface, (35, 60))
    influence = workspace.pictures.enface.layers[ITEM].data
    rows, columns = np.nonzero(np.isfinite(influence))
    assert 10 <= columns.min() < columns.max() < 60
    assert 35 <= rows.min() < rows.max() < 85
    insight = workspace.findChild(Insight)
    scores = [line.get_ydata() for line in insight.plot.figure.axes[0].lines]
    np.testing.assert_allclose(np.sum(scores, axis=0), np.ones(8))
    user.choose(insight.choice, insight.choice.itemText(1 - insight.choice.currentIndex()))
    np.testing.assert_allclose(workspace.pictures.enface.layers[ITEM].data, -influence, atol=1e-5)
    workspace.session.select_scan(list(study.state.scans)[1])
    user.wait()
    assert ITEM not in workspace.pictures.enface.layers


@pytest.mark.parametrize(
    ("seconds", "said"), [(2, "10 seconds"), (58, "1 minute "), (200, "3 minutes"), (9000, "2.5 h")]
)
def test_the_time_left_is_rounded(seconds, said):
    assert said in time_left(seconds)
