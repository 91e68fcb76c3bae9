"""The manual's example package, installed by pip into a folder that only other processes see."""

import json
import os
import subprocess
import sys
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import napari_octclf as octclf
from napari_octclf.core import records
from napari_octclf.features.base import Extractor
from napari_octclf.features.haralick import Haralick
from tests.textures import fill

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "octclf-percentiles"
SCRIPT = """
import sys
from distributed import LocalCluster
from qtpy.QtWidgets import QApplication
from napari_octclf.cli.app import main
from napari_octclf.gui.train import settings

if __name__ == "__main__":
    study, model, text = sys.argv[1:]
    chosen = ["--method", "percentiles", "--classifier", "nearest-mean"]
    chosen += ["--set", "extractor.count=3"]
    main(["info", text, "--json"])
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        main(["validate", study, *chosen, "--json", "--scheduler", cluster.scheduler_address])
    main(["validate", study, *chosen, "--json"])
    main(["train", study, *chosen, "--out", model, "--json"])
    app = QApplication([])
    chooser = settings.MethodChooser()
    chooser.presets.setCurrentIndex(chooser.presets.findData("percentiles"))
    chooser.presets.activated.emit(0)
    chooser.classifier.kinds.setCurrentText("Nearest class mean")
    chooser.classifier.kinds.activated.emit(0)
    print(chooser.value().methods[0].model_dump_json())
"""


@pytest.mark.skipif(not find_spec("pip"), reason="The Windows installer brings no pip.")
def test_the_example_package_works_everywhere_and_is_named_where_it_is_missing(study, tmp_path):
    site, model = tmp_path / "site", tmp_path / "model.octclf"
    pip = ["pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", *pip, "--target", site, EXAMPLE], check=True)
    fill(study, patients=3)
    np.savetxt(text := tmp_path / "scan.alines", np.random.default_rng(0).random((30, 20)))
    (script := tmp_path / "script.py").write_text(SCRIPT)
    paths = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    printed = subprocess.check_output(
        [sys.executable, script, study.folder, model, text],
        env=os.environ | {"PYTHONPATH": paths, "QT_QPA_PLATFORM": "offscreen"},
    )
    info, there, here, _, method = map(json.loads, printed.splitlines())
    assert info["size"] == {"z": 20, "y": 1, "x": 30}
    assert info["spacing_um"] == {"z": 5, "y": None, "x": 10}
    assert len(there["predictions"]) == 12
    assert there["predictions"] == here["predictions"]
    names = [method[part]["name"] for part in ("extractor", "classifier")]
    assert names == ["percentiles", "nearest-mean"]

    with pytest.raises(octclf.OctclfError, match="'percentiles' from the extension octclf-percent"):
        octclf.load_model(model)
    assert len(octclf.train(study.folder, "haralick-2d").classes) == 2


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("no_such_module:Part", "No module named"),
        ("pathlib:Path", "no subclass of Extractor"),
        ("napari_octclf.features.base:Extractor", "no name and no reads and no title"),
        ("napari_octclf.features.haralick:Haralick", "'haralick' is taken"),
    ],
)
def test_a_broken_extension_is_named_and_stops_nothing_else(monkeypatch, target, said):
    monkeypatch.setattr(records, "entry_points", lambda group: [EntryPoint("mine", target, group)])
    registry = records.Registry("extractor", Haralick, base=Extractor, group="any")
    with pytest.warns(UserWarning, match=said):
        assert list(registry) == [Haralick]
    with pytest.raises(octclf.OctclfError, match=said):
        registry["mine"]


def test_the_manual_shows_the_packages_own_code():
    page = (ROOT / "docs" / "adding-a-method.md").read_text(encoding="utf-8")
    source = "".join(path.read_text(encoding="utf-8") for path in EXAMPLE.glob("*.*"))
    blocks = [block.partition("\n") for block in page.split("```")[1::2]]
    shown = [code for language, _, code in blocks if language != "sh"]
    assert len(shown) == 2
    assert all(code in source for code in shown)
