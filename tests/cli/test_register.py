import json

import numpy as np
import pytest
from PIL import Image

from napari_octclf.io.writers import write_scan
from napari_octclf.simulation.specimens import simulate_specimen
from tests.slide_phantoms import phantom

PAIR = phantom(mirrored=True)
ON_SCAN = np.array([(30, 30), (110, 35), (105, 110), (35, 100.0), (70, 60)])


def table(path, header, rows):
    np.savetxt(path, rows, delimiter=",", header=header, comments="")
    return path


@pytest.fixture
def register(octclf, tmp_path):
    Image.fromarray(PAIR.picture).save(tmp_path / "scan.png")
    files = (tmp_path / "scan.png", PAIR.save(tmp_path / "slide.png"))
    points = table(tmp_path / "points.csv", "x,y", PAIR.to_slide(ON_SCAN))

    def run(pairs, *options):
        marks = table(tmp_path / "marks.csv", "slide_x,slide_y,scan_x,scan_y", pairs)
        return octclf("register", *files, "--landmarks", marks, "--points", points, *options)

    return run


def test_a_simulated_volume_is_aligned_within_50_um(octclf, tmp_path):
    specimen = simulate_specimen("HGS", seed=1)
    write_scan(tmp_path / "scan.ome.tif", specimen.scan)
    Image.fromarray(specimen.picture).save(tmp_path / "slide.png")
    points = np.random.default_rng(0).uniform(0.35, 0.65, (30, 2)) * specimen.picture.shape[1::-1]
    files = (tmp_path / "scan.ome.tif", tmp_path / "slide.png")
    printed = octclf(
        "register", *files, "--points", table(tmp_path / "p.csv", "x,y", points), "--json"
    )
    result = json.loads(printed.out)
    misses = np.linalg.norm(result["points"] - specimen.slide.to_scan(points), axis=1)
    assert result["confident"]
    assert misses.mean() * specimen.scanner.pixel_um < 50


def test_landmarks_carry_points_through_a_mirror(register):
    pairs = np.hstack([PAIR.to_slide(ON_SCAN), ON_SCAN])[:4]
    result = json.loads(register(pairs, "--json").out)
    assert (result["confident"], result["mirrored"]) == (True, True)
    assert np.array(result["points"]) == pytest.approx(ON_SCAN)
    assert register(pairs).out.splitlines()[:2] == ["x,y", "30.00,30.00"]


def test_a_doubtful_fit_still_succeeds_and_says_so(register):
    printed = register(np.hstack([PAIR.to_slide(ON_SCAN), ON_SCAN[[1, 0, 2, 4, 3]]]), "--json")
    assert json.loads(printed.out)["confident"] is False
    assert "doubtful" in printed.err


def test_faults_name_their_file(register):
    with pytest.raises(SystemExit, match=r"marks.csv.*one line"):
        register(np.arange(16.0).reshape(4, 4))
    with pytest.raises(SystemExit, match=r"scan.png has no B-scan 3"):
        register(np.hstack([ON_SCAN, ON_SCAN]), "--bscan", 3)
