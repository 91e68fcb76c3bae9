import numpy as np
import pytest

from napari_octclf.methods.recurrence import recurrence

LESION, LOOKALIKE, ARTEFACT, REST = np.s_[:15], np.s_[15:30], np.s_[30:45], np.s_[45:]


def scored(labels, patients=None, planted=True):
    """Class k's lesion lies along axis k. Everybody has a look-alike, and their own artefact."""
    rng, labels, scans = np.random.default_rng(0), np.array(labels), []
    for label in labels:
        patches = rng.normal(size=(400, 24)).astype(np.float32)
        patches[LESION, label] += 7 * (planted and label > 0)
        patches[LOOKALIKE, 0] += 9
        patches[ARTEFACT, 4:] += 2 * rng.normal(size=20)
        scans.append(patches)
    patients = np.arange(len(labels)) if patients is None else np.array(patients)
    holds = (labels[:, None] == np.arange(4)) & (np.arange(4) > 0)
    return recurrence(scans, patients, holds, np.where(labels > 0, labels, -1))


def share_over(scores, part, bar=2.75):
    return np.mean([own[part] > bar for own in scores.values()])


@pytest.mark.parametrize("labels", [[0] * 6 + [1] * 6, [0] * 4 + [1, 2, 3] * 5])
def test_a_lesion_stands_out_and_no_lookalike_or_artefact_does(labels):
    scores = scored(labels)
    assert [*scores] == np.flatnonzero(labels).tolist()
    assert share_over(scores, LESION) > 0.95
    assert max(share_over(scores, part) for part in (LOOKALIKE, ARTEFACT, REST)) < 0.05


def test_with_nothing_to_find_no_ordinary_tissue_or_artefact_stands_out():
    scores = scored([0] * 6 + [1] * 6, planted=False)
    assert max(share_over(scores, part) for part in (LESION, ARTEFACT, REST)) < 0.01


def test_a_patients_own_scans_are_no_evidence_for_each_other():
    assert scored([0, 0, 0, 1, 1, 1], patients=[0, 1, 2, 3, 3, 3]) == {}
