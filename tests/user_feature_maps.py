"""Feature maps written as a user would write them, outside the package."""

import numpy as np

import glie


class StateAggregation(glie.FeatureMap):
    """Equal bins over [0, 1) in the first dimension. Larger values share the last bin."""

    def __init__(self, bin_count):
        self.feature_count = bin_count
        self.active_count = 1

    def encode(self, point, features):
        features[0] = min(int(point[0] * self.feature_count), self.feature_count - 1)


class PairTuples(glie.FeatureMap):
    """2-tuples over a board of binary cells: four features for each pair of `cells`."""

    def __init__(self, cells):
        self.cells = np.array(cells)
        self.active_count = len(cells)
        self.feature_count = 4 * len(cells)

    def encode(self, point, features):
        for index in range(len(self.cells)):
            first = int(point[self.cells[index, 0]])
            second = int(point[self.cells[index, 1]])
            features[index] = 4 * index + 2 * first + second
