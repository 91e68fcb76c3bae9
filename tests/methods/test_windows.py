import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_octclf.core.picture import Windows
from napari_octclf.methods.feature_maps import cover_plane
from napari_octclf.workflows.cohort import gather
from tests.blocks import draw
from tests.textures import add_images, prepared, small, texture

sides = st.integers(8, 90)


@given(sides, sides, sides, st.integers(1, 4))
def test_sliding_windows_reach_every_pixel_and_count_their_tissue(height, width, side, steps):
    mask = np.random.default_rng(side).random((height, width)) < 0.7
    lattice = cover_plane(mask, (side, side), steps)
    rows, columns = np.nonzero(lattice.pixels >= 0)
    windows = Windows(lattice.tops[rows], lattice.lefts[columns], *lattice.size, (side, side))
    reached = np.zeros_like(mask)
    for index, pixels in enumerate(lattice.pixels.flat):
        assert mask[windows.box(index)].shape == (min(side, height), min(side, width))
        assert mask[windows.box(index)].sum() == pixels
        reached[windows.box(index)] = True
    assert reached.all()


def test_a_bscan_with_one_label_teaches_the_mean_of_all_its_windows(study):
    """The few windows that are chosen may all miss what the label is about."""
    image = texture("Healthy", 0, (40, 96)) // 2 + 100
    image[:, 40:48] += 40
    image[:8] //= 16
    (scan_id,) = add_images(study, [("P", "A", image)], axes="zx")
    cohort = gather(study, small(window_px=40))
    samples, tissue = cohort.dataset().samples[0], prepared(image, axes="zx").image_tissue()
    boxes = [np.s_[:, left : left + 40] for left in (*range(0, 56, 10), 56)]
    mean = np.concatenate([image[box][tissue[box]] for box in boxes]).mean()
    chosen, taught = samples.features[:, 0], samples.taught[:, 0]
    assert abs(samples.pool(taught) - mean) < 1e-3 < 0.2 < abs(samples.pool(chosen) - mean)
    np.testing.assert_allclose(taught.std(), chosen.std() * 0.65, rtol=1e-3)
    # Beside outlines, a window must teach as it is.
    draw(study, scan_id, "B", shapely.box(40, 2, 48, 30), plane="bscan", bscan=0)
    assert gather(study, small(window_px=40)).dataset().samples[0].evened is None
