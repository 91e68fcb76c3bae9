"""Moving a verdict's borders onto the picture's own edges."""

from functools import partial

import numpy as np
from scipy.special import softmax

from napari_octclf.core.arrays import Floats, Mask
from napari_octclf.features.filters import blur_within

# In cells: speckle, the detail that verdicts blur away, and the neighbourhood that is consulted.
_SPECKLE, _DETAIL, _NEAR = 0.7, 2, 4
# Where the picture varies by less than this, in squared grey levels, it says little.
_FLAT = 50
_GAIN, _FLOOR = 1.5, 1e-5


def along_edges(probabilities: Floats, grey: Floats, judged: Mask) -> Floats:
    """Give (class, row, column) probabilities the picture's fine detail, in so far as they follow
    its brightness nearby. That slope is the guided filter's (He, Sun and Tang 2013)."""
    near = partial(blur_within, mask=judged, sigma=_NEAR)
    grey = blur_within(grey, judged, _SPECKLE)
    mean, detail = near(grey), grey - blur_within(grey, judged, _DETAIL)
    spread = near(grey * grey) - mean * mean + _FLAT
    logs = np.log(probabilities + _FLOOR)
    for own in logs:
        own += _GAIN * detail * near((near(grey * own) - mean * near(own)) / spread)
    return np.asarray(softmax(logs, axis=0))
