import pytest

from napari_octclf.core.errors import OctclfError
from napari_octclf.evaluation.comparison import compare_scores
from napari_octclf.evaluation.figures import summarise
from tests.evaluation.cohorts import make_classes, random_scores

CLASSES = make_classes(2)


def test_methods_are_ranked_and_only_a_clear_gap_is_called_worse():
    signals = {"weak": 0.2, "strong": 2, "nearly": 1.95}
    scores = {name: random_scores(0, n_patients=30, signal=s) for name, s in signals.items()}
    found = compare_scores(scores, CLASSES).methods
    assert [(each.method, each.verdict) for each in found] == [
        ("strong", "highest AUC"),
        ("nearly", "not clearly worse"),
        ("weak", "worse"),
    ]
    assert found[2].auc_gap.value == pytest.approx(found[2].auc.value - found[0].auc.value)


def test_only_regions_that_all_methods_read_are_compared():
    full, partial = random_scores(0, signal=3), random_scores(1)[:40]
    found = compare_scores({"full": full, "partial": partial}, CLASSES)
    assert (found.n_regions, found.n_patients) == (40, 8)
    assert found.methods[0].auc == summarise(full[:40], CLASSES).per_region.auc
    with pytest.raises(OctclfError, match="do not share regions"):
        compare_scores({"one": full[:30], "other": full[30:]}, CLASSES)
