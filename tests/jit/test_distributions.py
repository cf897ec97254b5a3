"""Compiled draws against NumPy's, from the same generator state."""

import itertools

import numpy as np
import pytest
from numba.core import types
from numba.core.registry import cpu_target

from glie.jit.kernel import kernel
from glie.problems.simulator.compiled_model import SharedGenerator

SHAPES = [1e-3, 0.3, 1, 2.5, 400, 1e9]
PROBABILITIES = [1e-17, 1e-7, 0.02, 0.34, 0.5, 0.9, 1]
SCALES = [0, 1e-9, 2.5]
PARAMETER_GRIDS = {
    "beta": ([1e-120, 1e-13, *SHAPES], [1e-121, *SHAPES]),
    "binomial": ([0, 1, 2.5, 29, 70, 1000, 1e8, 1e12, 1e17], [0, *PROBABILITIES]),
    "chisquare": (SHAPES,),
    "choice": ([1, 7],),
    "exponential": (SCALES,),
    "f": (SHAPES[1:], SHAPES[1:]),
    "gamma": ([0, *SHAPES], SCALES),
    "geometric": ([1e-19, *PROBABILITIES],),
    "integers": ([-(2**62), -3, 0], [1, 6, 2**32 - 1, 2**32, 2**32 + 1, 2**62]),
    "laplace": ([-1], SCALES),
    "logistic": ([-1], SCALES),
    "lognormal": ([-1], SCALES),
    "logseries": ([0, 1e-9, 0.5, 0.999999],),
    "negative_binomial": ([0.3, 1, 12, 1e6], PROBABILITIES[1:]),
    "noncentral_chisquare": (SHAPES[1:], [0, 0.5, 20, 1e4]),
    "noncentral_f": ([0.5, 1, 7], [0.5, 7], [0, 0.5, 20]),
    "normal": ([-1], SCALES),
    "pareto": (SHAPES[1:],),
    "permutation": ([1, 2, 9],),
    "poisson": ([0, 1e-9, 3, 9.999, 10, 11, 14, 500, 1e9],),
    "power": (SHAPES,),
    "random": (),
    "rayleigh": (SCALES,),
    "standard_cauchy": (),
    "standard_exponential": (),
    "standard_gamma": ([0, *SHAPES],),
    "standard_normal": (),
    "standard_t": (SHAPES[1:],),
    "triangular": ([-1], [-1, 0, 2], [2, 1e10]),
    "uniform": ([-1e300, 2], [2, 3.5]),
    "wald": ([1e-3, 2.5, 1e9], [0.3, 2.5, 1e6]),
    "weibull": ([0, *SHAPES[1:]],),
    "zipf": ([1.01, 1.5, 4, 1000, 1025],),
}
INTEGER_PARAMETERS = {"choice": "int(a)", "permutation": "int(a)", "integers": "int(a), int(b)"}


def create_sampler():
    """Return one function with a branch for each method, so that the tests compile once."""
    lines = ["def sample(index, a, b, c, rng):"]
    for index, (name, grids) in enumerate(PARAMETER_GRIDS.items()):
        arguments = INTEGER_PARAMETERS.get(name, ", ".join("abc"[: len(grids)]))
        subscript = "[0]" if name == "permutation" else ""
        lines.append(f"    if index == {index}: return float(rng.{name}({arguments}){subscript})")
    scope = {"__name__": __name__}
    exec("\n".join([*lines, "    return 0.0"]), scope)
    return scope["sample"]


sample = create_sampler()


@kernel
def fill_samples(samples, index, a, b, c, generator):
    for sample_index in range(len(samples)):
        samples[sample_index] = sample(index, a, b, c, generator.get_generator())


def draw_compiled(name, parameters, count):
    samples = np.empty(count)
    padded = map(float, (*parameters, 0, 0, 0)[:3])
    generator = SharedGenerator(np.random.Generator(np.random.SFC64(0)))
    fill_samples(samples, list(PARAMETER_GRIDS).index(name), *padded, generator)
    return samples


def draw_numpy(name, parameters, count):
    method = getattr(np.random.Generator(np.random.SFC64(0)), name)
    if name == "permutation":
        return [method(*parameters)[0] for _ in range(count)]
    if name == "binomial":
        parameters = int(parameters[0]), parameters[1]
    return method(*parameters, size=count)


@pytest.mark.parametrize("name", PARAMETER_GRIDS)
def test_compiled_samples_match_numpy(name):
    for parameters in itertools.product(*PARAMETER_GRIDS[name]):
        # One extra or missing rejection shifts every later draw.
        np.testing.assert_allclose(
            draw_compiled(name, parameters, 20_000),
            draw_numpy(name, parameters, 20_000),
            rtol=1e-9,
            atol=1e-300,
            err_msg=f"{name}{parameters}",
        )


def test_poisson_matches_the_exact_probability_of_zero():
    zero_count = (draw_compiled("poisson", [10], 5_000_000) == 0).sum()
    expected = 5_000_000 * np.exp(-10)
    assert abs(zero_count - expected) < 4 * np.sqrt(expected)


def test_every_method_that_numba_compiles_is_covered():
    context = cpu_target.typing_context
    context.refresh()
    templates = context._get_attribute_templates(types.NumPyRandomGeneratorType("Generator"))
    compiled = {template._attr for template in templates if hasattr(template, "_attr")}
    assert "poisson" in compiled
    assert compiled - {"shuffle"} <= PARAMETER_GRIDS.keys()  # `permutation` calls it.
