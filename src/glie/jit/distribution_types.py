"""The Generator methods for which Numba's samplers differ from NumPy's."""

# Numba compares an overload's annotations with those of the function that it returns.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

import functools
import math

import numpy as np
from numba.extending import overload, overload_method, register_jitable
from numba.np.numpy_support import is_nonelike
from numba.np.random import distributions
from numba.np.random.generator_core import next_double

from glie.jit.scalar_types import to_float, to_int

_INLINE = {"forceinline": True}


@register_jitable
def _sample_large_poisson(bit_generator, mean):
    """Hörmann's transformed rejection. Numba truncates a candidate in (-1, 0) to 0."""
    log_mean = math.log(mean)
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = -0.059 + 0.02483 * b
    inverse_alpha = 1.1239 + 1.1328 / (b - 3.4)
    squeeze = 0.9277 - 3.6224 / (b - 2)
    while True:
        u = next_double(bit_generator) - 0.5
        v = next_double(bit_generator)
        margin = 0.5 - abs(u)
        if margin < 0.013 and v > margin:
            continue
        count = math.floor((2 * a / margin + b) * u + mean + 0.43)
        if margin >= 0.07 and v <= squeeze:
            return count
        if count < 0:
            continue
        log_envelope = np.log(v) + np.log(inverse_alpha) - np.log(a / (margin * margin) + b)
        if log_envelope <= -mean + count * log_mean - distributions.random_loggam(count + 1):
            return count


@register_jitable(**_INLINE)
def _sample_poisson(bit_generator, mean):
    if mean >= 10:
        return _sample_large_poisson(bit_generator, mean)
    return distributions.random_poisson_mult(bit_generator, mean) if mean > 0 else 0


@register_jitable
def _sample_negative_binomial(bit_generator, n, p):
    return _sample_poisson(bit_generator, distributions.random_gamma(bit_generator, n, (1 - p) / p))


@register_jitable
def _sample_noncentral_chisquare(bit_generator, df, nonc):
    if nonc > 0 and df <= 1:
        return distributions.random_chisquare(
            bit_generator, df + 2 * _sample_poisson(bit_generator, nonc / 2)
        )
    central = distributions.random_chisquare(bit_generator, df - 1 if nonc > 0 else df)
    if nonc == 0:
        return central
    return central + (distributions.random_standard_normal(bit_generator) + math.sqrt(nonc)) ** 2


@register_jitable
def _sample_noncentral_f(bit_generator, dfnum, dfden, nonc):
    numerator = _sample_noncentral_chisquare(bit_generator, dfnum, nonc) * dfden
    return np.divide(numerator, distributions.random_chisquare(bit_generator, dfden) * dfnum)


@register_jitable
def _sample_beta(bit_generator, a, b):
    """Jöhnk's method for small shapes. Numba rejects a pair of powers that underflows."""
    if max(a, b) > 1:
        first = distributions.random_standard_gamma(bit_generator, a)
        return first / (first + distributions.random_standard_gamma(bit_generator, b))
    if max(a, b) < 3e-103:
        return 1.0 if (a + b) * next_double(bit_generator) < a else 0.0
    while True:
        u = next_double(bit_generator)
        v = next_double(bit_generator)
        x = u ** (1 / a)
        y = v ** (1 / b)
        if x + y <= 1 and min(x, y) > 0:
            return x / (x + y)
        if x + y <= 1 and u + v > 0:
            return np.exp(-np.logaddexp(0.0, np.log(v) / b - np.log(u) / a))


@register_jitable
def _sample_wald(bit_generator, mean, scale):
    """Numba's form cancels to 0 or less where `mean` far exceeds `scale`."""
    normal = distributions.random_standard_normal(bit_generator)
    root = mean * (1 - 2 / (1 + math.sqrt(1 + 4 * scale / (mean * normal * normal))))
    return root if next_double(bit_generator) <= mean / (mean + root) else mean * mean / root


@register_jitable
def _sample_zipf(bit_generator, a):
    """From 1025, 2 ** (a - 1) overflows and Numba's loop never ends."""
    return 1 if a >= 1025 else np.int64(distributions.random_zipf(bit_generator, a))


@register_jitable
def _sample_geometric(bit_generator, p):
    count = distributions.random_geometric(bit_generator, p)
    return np.int64(count) if count < 2.0**63 else 2**63 - 1


@register_jitable
def _sample_binomial(bit_generator, n, p):
    """Numba's inversion takes log(1 - p), which is 0 for a tiny p."""
    if not (n > 0 and 0 < p < 1e-6 and n * p <= 30):
        return np.int64(distributions.random_binomial(bit_generator, n, p))
    bound = min(n, n * p + 10 * math.sqrt(n * p * (1 - p) + 1))
    while True:
        count = 0
        mass = math.exp(n * math.log1p(-p))
        remainder = next_double(bit_generator)
        while remainder > mass and count <= bound:
            count += 1
            remainder -= mass
            mass = (n - count + 1) * p * mass / (count * (1 - p))
        if count <= bound:
            return count


def _draw_samples(sampler, arguments, size, dtype):
    """Return one sample, or an array of them if `size` is not None."""
    raise NotImplementedError


@overload(_draw_samples, jit_options=_INLINE)
def _implement_draw_samples(sampler, arguments, size, dtype):
    def draw_array(sampler, arguments, size, dtype):
        samples = np.empty(size, dtype)
        for index in range(samples.size):
            samples.flat[index] = sampler(*arguments)
        return samples

    if is_nonelike(size):
        return lambda sampler, arguments, size, dtype: sampler(*arguments)
    return draw_array


# Parameters are converted as NumPy converts them. Numba would multiply integers and overflow.


def poisson(rng, lam=1.0, size=None):
    return _draw_samples(_sample_poisson, (rng.bit_generator, to_float(lam)), size, np.int64)


def negative_binomial(rng, n, p, size=None):
    arguments = rng.bit_generator, to_float(n), to_float(p)
    return _draw_samples(_sample_negative_binomial, arguments, size, np.int64)


def binomial(rng, n, p, size=None):
    return _draw_samples(
        _sample_binomial, (rng.bit_generator, to_int(n), to_float(p)), size, np.int64
    )


def geometric(rng, p, size=None):
    return _draw_samples(_sample_geometric, (rng.bit_generator, to_float(p)), size, np.int64)


def zipf(rng, a, size=None):
    return _draw_samples(_sample_zipf, (rng.bit_generator, to_float(a)), size, np.int64)


def noncentral_chisquare(rng, df, nonc, size=None):
    arguments = rng.bit_generator, to_float(df), to_float(nonc)
    return _draw_samples(_sample_noncentral_chisquare, arguments, size, np.float64)


def noncentral_f(rng, dfnum, dfden, nonc, size=None):
    arguments = rng.bit_generator, to_float(dfnum), to_float(dfden), to_float(nonc)
    return _draw_samples(_sample_noncentral_f, arguments, size, np.float64)


def beta(rng, a, b, size=None):
    return _draw_samples(
        _sample_beta, (rng.bit_generator, to_float(a), to_float(b)), size, np.float64
    )


def wald(rng, mean, scale, size=None):
    arguments = rng.bit_generator, to_float(mean), to_float(scale)
    return _draw_samples(_sample_wald, arguments, size, np.float64)


def triangular(rng, left, mode, right, size=None):
    arguments = rng.bit_generator, to_float(left), to_float(mode), to_float(right)
    return _draw_samples(distributions.random_triangular, arguments, size, np.float64)


def register_methods(generator_type):
    discrete = poisson, negative_binomial, binomial, geometric, zipf
    for method in (*discrete, noncentral_chisquare, noncentral_f, beta, wald, triangular):
        _register_method(generator_type, method)


def _register_method(generator_type, method):
    select = functools.wraps(method)(lambda *args, **kwargs: method)
    overload_method(generator_type, method.__name__, jit_options=_INLINE)(select)
