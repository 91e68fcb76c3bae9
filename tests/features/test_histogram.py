import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from napari_octclf.features.histogram import Histogram
from tests.features.pictures import by_name


def test_values_equal_scipy_over_the_valid_fits():
    data = np.random.default_rng(0).gamma(4, 2, (50, 50, 1)).astype(np.float32)
    data[:5] = np.nan
    valid = data[5:].ravel().astype(float)
    fine, coarse = (np.histogram(valid.clip(0.5, 19.5), n, (0.5, 19.5))[0] for n in (256, 19))
    assert by_name(Histogram(), data) == pytest.approx(
        {
            "mean": valid.mean(),
            "variance": valid.var(),
            "entropy": stats.entropy(fine, base=2),
            "skewness": stats.skew(valid),
            "kurtosis": stats.kurtosis(valid),
            "energy": np.square(coarse / len(valid)).sum(),
        },
        rel=1e-5,
    )


def test_a_window_with_no_valid_fit_is_finite():
    assert set(by_name(Histogram(), np.full((4, 4, 1), np.nan, np.float32)).values()) == {0}


def test_the_range_must_rise():
    with pytest.raises(ValidationError, match="must end above"):
        Histogram(lowest_per_mm=20)
