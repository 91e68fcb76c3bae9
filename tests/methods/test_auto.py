import shapely

from napari_octclf.features import pretrained
from napari_octclf.methods import presets
from napari_octclf.methods.presets import AUTO, recipe_named, with_settings
from napari_octclf.study.study import Study
from napari_octclf.workflows.cohort import plan_cohort
from napari_octclf.workflows.validate import validate
from tests.features.real_weights import bare_computer, real_weights
from tests.methods.test_small_scans import CALIBRATED, fill_volumes
from tests.textures import fill


def tried(study):
    result = validate(study, AUTO, store=False)
    assert result.figures().auc == 1
    return [method.name for method in result.methods.methods]


def test_auto_uses_pretrained_features_only_where_the_weights_are(study, tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "weights_present", pretrained.weights_present)
    fill(study, patients=3)
    real_weights("resnet18")
    assert tried(study) == ["ctsw", "haralick-3d", "embedding"]
    bare_computer(tmp_path, monkeypatch)
    assert tried(study) == ["ctsw", "haralick-3d"]


def test_ctsw_counts_directions_on_single_b_scans_alone_unless_told(study, tmp_path):
    def counted(study, **settings):
        recipe = with_settings(recipe_named("ctsw"), settings)
        (pipeline,) = plan_cohort(study, study.state, recipe).pipelines
        return len(pipeline.method.extractor.feature_names(1, False))

    # Two layers of four sub-bands, with 16 bins and perhaps 9 directions in 9 cells.
    fill(study, patients=1, axes="zx")
    assert counted(study) == 2 * 4 * (16 + 81)
    assert counted(study, **{"extractor.histograms": "intensity"}) == 2 * 4 * 16
    with Study.create(tmp_path / "en face") as other:
        fill(other, patients=1)
        assert counted(other) == 2 * 4 * 16


def test_auto_adds_scattering_for_calibrated_volumes_and_judges_pixels_once_outlined(study):
    fill_volumes(study, **CALIBRATED)
    assert tried(study) == ["ctsw", "haralick-3d", "scattering"]
    with study.edit("Outline") as edit:
        edit.put(study.state.regions[2].but(outline=shapely.Point(24, 24).buffer(15)))
    assert tried(study) == ["pixels"]
