"""The Gaussian kernel of the relevance vector machine, and the windows that it is centred on."""

import numpy as np

from napari_octclf.core.arrays import Floats, Ints


def squared_distances(features: Floats, vectors: Floats) -> Floats:
    """Return the (window, vector) squared Euclidean distances."""
    lengths = np.square(features).sum(axis=1)[:, None] + np.square(vectors).sum(axis=1)
    distances: Floats = np.maximum(lengths - 2 * features @ vectors.T, 0)
    return distances


def gaussian_kernel(features: Floats, vectors: Floats, gamma: float) -> Floats:
    """Return exp(−γ‖x − v‖²) for each window x and vector v."""
    return np.asarray(np.exp(-gamma * squared_distances(features, vectors)))


def candidate_vectors(features: Floats, labels: Ints, most: int) -> Floats:
    """Return distinct windows to centre kernels on, at most an equal share from each class.

    The limit keeps the cost of a fit linear in the number of windows. The choice does not depend
    on their order.
    """
    classes = np.unique(labels)
    chosen = [np.unique(features[labels == label], axis=0) for label in classes]
    if sum(map(len, chosen)) > most:
        share = max(most // len(classes), 1)
        chosen = [
            rows[np.linspace(0, len(rows) - 1, min(share, len(rows))).astype(int)]
            for rows in chosen
        ]
    return np.vstack(chosen)
