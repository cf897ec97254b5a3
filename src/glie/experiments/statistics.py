"""Bootstrap intervals, and comparisons that are corrected for selection bias.

They follow Patterson, Neumann, White and White (2024), "Empirical Design in Reinforcement
Learning". `scores` is (seeds, variants), with NaN for a run that has no score. Whole seeds are
resampled, since runs with the same seed are correlated. The resamples are fixed, so results are
deterministic.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from glie.core.arrays import Array, Flags, Floats

CONFIDENCE = 0.95
RESAMPLE_COUNT = 4000
_MAX_SEED_GROUPS = 500
_COLUMN_CHUNK_SIZE = 256


def get_t_quantile(count: Array) -> Floats:
    """Return the interval's half-width for a mean of `count` runs, in standard errors."""
    return np.asarray(special.stdtrit(count - 1.0, (1 + CONFIDENCE) / 2))


def count_scores(scores: Floats) -> Array:
    return np.asarray((~np.isnan(scores)).sum(axis=0))


def compute_means(scores: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(scores, axis=0) / count_scores(scores))


class _SeedGroups(NamedTuple):
    """Finite scores pooled into at most `_MAX_SEED_GROUPS` groups, which bounds the cost."""

    sums: Floats
    counts: Floats

    @staticmethod
    def from_scores(scores: Floats) -> "_SeedGroups":
        group_count = min(len(scores), _MAX_SEED_GROUPS)
        is_finite = np.isfinite(scores)
        starts = np.arange(group_count) * len(scores) // group_count
        sums = np.add.reduceat(np.where(is_finite, scores, 0.0), starts)
        return _SeedGroups(sums, np.add.reduceat(is_finite.astype(float), starts))

    def compute_means(self, weights: Array, columns: slice = slice(None)) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(weights @ self.sums[:, columns] / (weights @ self.counts[:, columns]))


@functools.lru_cache(maxsize=1)
def _get_resample_weights(seed_count: int) -> Floats:
    """Return (resamples, groups): how many times each resample draws each group."""
    group_count = min(seed_count, _MAX_SEED_GROUPS)
    draws = np.random.default_rng(0).integers(group_count, size=(RESAMPLE_COUNT, group_count))
    flat_indices = (draws + group_count * np.arange(RESAMPLE_COUNT)[:, None]).ravel()
    return np.bincount(flat_indices, minlength=draws.size).reshape(draws.shape).astype(float)


def _compute_percentile_interval(replicates: Floats, mean: float, count: int) -> Floats:
    """Return the percentile interval, widened to the width of Student's but with its own skew.

    The plain percentile interval under-covers on small samples (Hesterberg 2015).
    """
    if count < 2:
        return np.full(2, np.nan)
    replicates = replicates[~np.isnan(replicates)]
    tail = (1 - CONFIDENCE) / 2
    quantiles = np.quantile(replicates, [tail, 1 - tail])
    # Rare outliers can move the mean outside both quantiles.
    low = min(quantiles[0], mean)
    high = max(quantiles[1], mean)
    t_width = 2 * get_t_quantile(np.array(count)) * replicates.std() * np.sqrt(count / (count - 1))
    scale = max(t_width / (high - low), 1) if high > low else 1
    return np.asarray(mean + (np.array([low, high]) - mean) * scale)


def compute_intervals(scores: Floats) -> Floats:
    """Return (2, variants) intervals on the means. NaN for one run or an infinite mean."""
    bounds = np.full((2, scores.shape[1]), np.nan)
    counts = np.where(np.isinf(scores).any(axis=0), 0, count_scores(scores))
    if not counts.any():
        return bounds
    groups = _SeedGroups.from_scores(scores)
    means = compute_means(scores)
    weights = _get_resample_weights(len(scores))
    for start in range(0, len(counts), _COLUMN_CHUNK_SIZE):
        chunk = groups.compute_means(weights, slice(start, start + _COLUMN_CHUNK_SIZE))
        for column, replicates in enumerate(chunk.T, start):
            bounds[:, column] = _compute_percentile_interval(
                replicates, means[column], counts[column]
            )
    return bounds


class Selection(NamedTuple):
    """The best variant among several."""

    variant_index: int
    is_tied: Flags
    """For each variant, whether its mean equals the best up to rounding."""
    win_share: float
    """The share of resamples in which this variant wins. Tied variants divide it."""
    scores: Floats
    out_of_bag_means: Floats | None
    """For each resample, its winner's mean on the seeds not drawn. None with one candidate."""

    def estimate_mean(self) -> Floats:
        """Return the mean, corrected for selection bias, and its lower and upper bounds."""
        if self.out_of_bag_means is None:
            return np.append(compute_means(self.scores), compute_intervals(self.scores[:, None]))
        return _correct_selection_bias(self.scores, self.out_of_bag_means)

    def estimate_difference(self, baseline: "Selection") -> Floats:
        """Return the same for this selection minus `baseline`, paired by seed."""
        with np.errstate(invalid="ignore"):
            differences = self.scores - baseline.scores
        if self.out_of_bag_means is None and baseline.out_of_bag_means is None:
            return self._replace(scores=differences).estimate_mean()
        out_of_bag_differences = self.get_out_of_bag_means() - baseline.get_out_of_bag_means()
        return _correct_selection_bias(differences, out_of_bag_differences)

    def get_out_of_bag_means(self) -> Floats:
        if self.out_of_bag_means is None:
            return _compute_out_of_bag_means(self.scores)
        return self.out_of_bag_means


def select_best(scores: Floats, higher_is_better: bool) -> Selection | None:
    """Rank variants by fewest missing runs, then fewest infinitely bad runs, then best mean.

    The winner's sample mean is biased by its selection. So the selection is repeated on each
    resample, and scored on the out-of-bag seeds (Tsamardinos et al. 2018).
    """
    gains = scores if higher_is_better else -scores
    counts = count_scores(scores)
    if not counts.any():
        return None
    infinite_losses = np.isneginf(gains).sum(axis=0) - np.isposinf(gains).sum(axis=0)
    is_candidate = counts == counts.max()
    is_candidate &= infinite_losses == infinite_losses[is_candidate].min()
    finite_means = np.nan_to_num(compute_means(np.where(np.isinf(gains), np.nan, gains)))
    means = np.where(is_candidate, finite_means, -np.inf)
    best = int(means.argmax())
    candidates = np.flatnonzero(is_candidate)
    is_tied = np.isclose(means, means[best], rtol=1e-9, atol=0)
    if len(candidates) < 2 or infinite_losses[best]:
        win_share = np.nan if infinite_losses[best] else 1 / int(is_tied.sum())
        return Selection(best, is_tied, win_share, scores[:, best], None)

    groups = _SeedGroups.from_scores(gains[:, candidates])
    weights = _get_resample_weights(len(scores))
    winners = _find_resample_winners(groups, weights)
    is_out_of_bag = weights == 0
    sums = (is_out_of_bag * groups.sums.T[winners]).sum(axis=1)
    sizes = (is_out_of_bag * groups.counts.T[winners]).sum(axis=1)
    with np.errstate(invalid="ignore"):
        out_of_bag_means = (sums if higher_is_better else -sums) / sizes
    win_share = np.nan
    if sizes.any():
        win_share = float(is_tied[candidates[winners]].mean() / is_tied.sum())
    return Selection(best, is_tied, win_share, scores[:, best], out_of_bag_means)


def _find_resample_winners(groups: _SeedGroups, weights: Floats) -> Array:
    """Return the column with the highest mean in each resample."""
    winners = np.zeros(len(weights), np.int64)
    best_means = np.full(len(weights), -np.inf)
    for start in range(0, groups.sums.shape[1], _COLUMN_CHUNK_SIZE):
        means = groups.compute_means(weights, slice(start, start + _COLUMN_CHUNK_SIZE))
        means[np.isnan(means)] = -np.inf
        winners = np.where(means.max(axis=1) > best_means, start + means.argmax(axis=1), winners)
        best_means = np.maximum(best_means, means.max(axis=1))
    return winners


def _compute_out_of_bag_means(scores: Floats) -> Floats:
    """Return one variant's mean over the seeds that each resample does not draw."""
    is_out_of_bag = _get_resample_weights(len(scores)) == 0
    return _SeedGroups.from_scores(scores[:, None]).compute_means(is_out_of_bag)[:, 0]


def _correct_selection_bias(scores: Floats, reselected_means: Floats) -> Floats:
    """Return (mean, low, high). The correction is 0 for a variant that wins every resample."""
    sample_mean = compute_means(scores)
    if not np.isfinite(sample_mean):
        return np.array([sample_mean, np.nan, np.nan])
    fixed_means = _compute_out_of_bag_means(scores)
    is_defined = ~np.isnan(fixed_means + reselected_means)
    if not is_defined.any():
        return np.full(3, np.nan)
    fixed_means = fixed_means[is_defined]
    reselected_means = reselected_means[is_defined]
    mean = sample_mean + (reselected_means - fixed_means).mean()
    # An out-of-bag mean has fewer seeds than the sample mean, so scale its variance down.
    groups = _SeedGroups.from_scores(scores[:, None])
    standard_error = np.nanstd(groups.compute_means(_get_resample_weights(len(scores))))
    scale = min(standard_error / fixed_means.std(), 1) if fixed_means.std() else 1
    replicates = mean + scale * (reselected_means - reselected_means.mean())
    interval = _compute_percentile_interval(replicates, mean, int(count_scores(scores)))
    return np.append(mean, interval)
