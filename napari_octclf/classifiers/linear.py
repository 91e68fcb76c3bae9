"""What the classifiers with flat boundaries share."""

from dataclasses import replace

import numpy as np

from napari_octclf.classifiers.base import TrainingSet, Weights
from napari_octclf.classifiers.reduction import (
    MOST_COMPONENTS,
    PAPER_VARIANCE_PERCENT,
    VectorClassifier,
)
from napari_octclf.core.arrays import Floats
from napari_octclf.core.progress import Progress

# Above the rounding error of a single-precision Gram matrix, as a share of its trace.
_JITTER = 1e-6


class LinearClassifier(VectorClassifier):
    """A classifier that learns ``linear_weights``, and does not mind a rotation of its features."""

    def score(self, weights: Weights, reduced: Floats) -> Floats:
        return linear_scores(weights, reduced)

    def _project_and_learn(self, scaled: TrainingSet, progress: Progress) -> Weights:
        """Fit few windows in the space that they span, by the Cholesky factor of their Gram matrix.

        A PCA that keeps all but 0.01% of the variance only rotates that space, at five times the
        cost, which every fold of a validation would pay several times.
        """
        from scipy.linalg import solve_triangular

        count, width = scaled.features.shape
        percent = self.variance_percent
        whole = percent is None or (percent >= PAPER_VARIANCE_PERCENT and count <= MOST_COMPONENTS)
        if count >= width or not whole:
            return super()._project_and_learn(scaled, progress)
        gram = (scaled.features @ scaled.features.T).astype(float)
        gram[np.diag_indices(count)] += _JITTER * np.trace(gram) + 1e-12
        spanned = np.linalg.cholesky(gram)
        learnt = self.learn(replace(scaled, features=spanned), progress)
        mixture = solve_triangular(spanned.T, learnt["slopes"], check_finite=False)
        return learnt | {"slopes": scaled.features.T @ mixture.astype(np.float32)}


def linear_weights(slopes: Floats, offsets: Floats) -> Weights:
    """Store scikit-learn's ``coef_`` and ``intercept_`` with a column for each class."""
    if len(slopes) == 1:
        slopes, offsets = slopes * [[-0.5], [0.5]], offsets * [-0.5, 0.5]
    return {"slopes": slopes.T, "offsets": offsets}


def linear_scores(weights: Weights, reduced: Floats) -> Floats:
    """Return the (window, class) scores of ``linear_weights``."""
    scores: Floats = reduced @ weights["slopes"] + weights["offsets"]
    return scores
