"""The mapping between a slide's pixels and a scan's."""

import numpy as np

from napari_octclf.core.arrays import Floats
from napari_octclf.core.records import Record


class Transform(Record):
    """Carries (n, 2) arrays of (x, y) points between a slide at full resolution and a scan."""

    matrix: tuple[tuple[float, float, float], tuple[float, float, float]]

    def to_scan(self, points: Floats) -> Floats:
        matrix = np.array(self.matrix)
        return points @ matrix[:, :2].T + matrix[:, 2]

    def to_slide(self, points: Floats) -> Floats:
        matrix = np.array(self.matrix)
        return (points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T
