import shutil
import subprocess
import sys

import huggingface_hub as hub
import pytest

from napari_octclf.classifiers.networks import INSTALL_DEEP
from napari_octclf.cli.app import main
from napari_octclf.cli.options import MethodOptions
from napari_octclf.core.errors import Cancelled, OctclfError
from napari_octclf.core.progress import Progress
from napari_octclf.features import pretrained
from napari_octclf.features.embedding import Embedding
from tests.features.pictures import describe, texture
from tests.features.real_weights import bare_computer, real_weights


@pytest.fixture
def stick(tmp_path, monkeypatch):
    """A folder with ResNet-18's weights, brought to a computer that has none."""
    (tmp_path / "stick").mkdir()
    shutil.copyfile(real_weights("resnet18"), tmp_path / "stick" / "model (1).safetensors")
    bare_computer(tmp_path, monkeypatch)
    return tmp_path / "stick"


def test_extraction_never_downloads_and_a_folder_serves_for_good(stick):
    with pytest.raises(pretrained.WeightsMissingError, match="octclf weights resnet18"):
        describe(Embedding(), texture((32, 32, 1)))
    assert pretrained.use_folder(stick) == ["resnet18"]
    shutil.rmtree(stick)
    assert pretrained.weights_present("resnet18")
    assert not pretrained.weights_present("vgg16")
    assert describe(Embedding(), texture((32, 32, 1))).any()


def test_a_damaged_copy_is_refused_with_the_address_of_a_good_one(stick):
    with next(stick.iterdir()).open("r+b") as file:
        file.seek(1_000_000)
        file.write(b"damage")
    with pytest.raises(OctclfError, match=r"(?s)stick holds no complete copy.*timm/resnet18"):
        pretrained.use_folder(stick)
    assert not pretrained.weights_present("resnet18")


def test_a_computer_that_is_offline_is_told_about_folders(stick):
    with pytest.raises(OctclfError, match=r"Could not download ResNet-18.*--folder"):
        pretrained.download("resnet18")


def test_a_download_reports_progress_and_can_be_cancelled(stick, monkeypatch):
    def fetch(*_, tqdm_class, **__):
        with tqdm_class(total=100) as bar:
            for _ in range(4):
                bar.update(pretrained.PUBLISHED["resnet18"].size_bytes / 4)

    def report(fraction, _):
        seen.append(fraction)
        if fraction >= 0.5:
            progress.stop.set()

    seen, progress = [], Progress(report)
    monkeypatch.setattr(hub, "hf_hub_download", fetch)
    with pytest.raises(Cancelled):
        pretrained.download("resnet18", progress)
    assert seen == [0.25, 0.5]


def test_without_torch_pretrained_features_work_and_networks_give_their_install_line():
    real_weights("resnet18")
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from napari_octclf.classifiers.registry import CLASSIFIERS\n"
        "from napari_octclf.features.embedding import Embedding\n"
        "from tests.features.pictures import describe, texture\n"
        "for name in ('vgg', 'conv-lstm', 'cnn-3d'): print(CLASSIFIERS[name]().unavailable())\n"
        "print(Embedding().unavailable(), len(describe(Embedding(), texture((32, 32, 1)))))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.count(INSTALL_DEEP) == 3
    assert printed.endswith("None 1792\n")


def test_only_what_is_asked_for_is_downloaded(monkeypatch):
    asked = []
    monkeypatch.setattr(pretrained, "download", lambda name, _: asked.append(name))
    main(["weights"])
    MethodOptions().recipe(Progress())
    assert asked == []
    main(["weights", "vgg16", "dinov2-small"])
    MethodOptions(download_weights=True).recipe(Progress())
    assert asked == ["vgg16", "dinov2-small", "resnet18", "dinov2-small"]
