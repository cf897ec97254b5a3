import ast
import importlib.util
import linecache
import logging
import subprocess
import sys

import cloudpickle
import pytest
from gymnasium.spaces import Discrete

import glie
from glie.io.user_modules import load_object
from glie.jit import introspection
from glie.jit.compile_key import compute_compile_key
from glie.jit.fingerprint import compute_fingerprint
from glie.methods.registry import decode_method

LOGGER = logging.getLogger("a simulator")


class Node:
    def __init__(self, size, successor):
        self.size = size
        self.successor = successor


def create_chain(last_size):
    node = Node(last_size, None)
    for size in range(5000):
        node = Node(size, node)
    return node


def test_the_last_object_of_a_long_chain_is_hashed():
    assert (
        compute_fingerprint(create_chain(1))
        == compute_fingerprint(create_chain(1))
        != compute_fingerprint(create_chain(2))
    )


def test_objects_in_sets_may_refer_to_each_other():
    def create_pair(size):
        first = Node(size, set())
        second = Node(0, set())
        first.successor.add(second)
        second.successor.add(first)
        return second

    assert (
        compute_fingerprint(create_pair(1))
        == compute_fingerprint(create_pair(1))
        != compute_fingerprint(create_pair(2))
    )


def test_a_set_of_objects_is_hashed_by_their_contents():
    sizes = list(range(20))
    assert compute_fingerprint({Node(size, None) for size in sizes}) == compute_fingerprint(
        {Node(size, None) for size in reversed(sizes)}
    )


def test_sampling_a_space_does_not_change_its_identity():
    space = Discrete(3)
    space.sample()
    assert (
        compute_fingerprint(space)
        == compute_fingerprint(Discrete(3))
        != compute_fingerprint(Discrete(4))
    )


def test_logging_does_not_change_the_identity():
    def step():
        LOGGER.info("stepped")

    before = compute_fingerprint(step)
    step()
    logging.getLogger("another")
    assert compute_fingerprint(step) == before


SOURCE = '''
import collections, dataclasses, enum, fractions, functools, math, pathlib, re, typing
import numpy as np
import glie

class Cost(enum.IntEnum):
    REPAIR = 101
    def double(self):
        return 102 * self

class Mode(enum.Flag):
    FAST = 128

class Position(typing.NamedTuple):
    row: int = 103

Pair = collections.namedtuple("Pair", "left right", defaults=[104])

@dataclasses.dataclass(frozen=True)
class Config:
    rate: float = 105
    limits = {"stock": 106}
    @property
    def total(self):
        return self.rate + 107

class Slotted:
    __slots__ = ("size",)
    def __init__(self):
        self.size = 108

def scale(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args):
            return factor * function(*args) + 109
        return wrapper
    return decorate

@scale(110)
def get_price(stock, margin=111):
    """Docstring."""
    return stock * margin + 112  # Comment.

@functools.cache
def get_tax():
    return 113

first, second = (lambda x: x + 114), (lambda x: lambda y: x + y + 115)
lookup = {"a": 116}.get
DATA = [Config(), Slotted(), np.full(3, 117), np.float32(118), fractions.Fraction(119, 7),
        collections.deque([120]), {121, "x", "y"}, functools.partial(max, 122), re.compile("123"),
        pathlib.Path("a/124"), collections.defaultdict(int, a=125), np.clip, np.exp, math.sqrt,
        np.random.default_rng(), np.dtype("U126"), glie.Linear(over=127)]

def step(state, action, rng):
    label = f"{state!r:>{action}} and {math.pi:.129f}"
    items = [first(x) + second(x)(1) for x in range(130) if x not in {131, -1}]
    try:
        reward = Cost.REPAIR + Mode.FAST.value + Position().row + Pair(0).right + lookup("a")
    except (KeyError, ValueError):
        reward = get_price(state) + get_tax() + len(DATA) + len(items) + shop.gamma
    return label, reward, False

shop = glie.Simulator(step, start=132, actions=range(133), gamma=0.134)

class Rule(glie.QLearning):
    bonus: float = 0.5
    def prepare(self, setup):
        super().prepare(setup)
        self.count = 0
'''


def write_and_load(path, source, name="shop"):
    path.write_text(source)
    return load_object(f"{path}:{name}")


def test_identities_match_golden_digests(tmp_path):
    """They are equal on Python 3.11 to 3.13. A change stops saved runs from resuming."""
    shop = write_and_load(tmp_path / "shop.py", SOURCE)
    rule = write_and_load(tmp_path / "shop.py", SOURCE, "Rule")
    assert shop.compute_fingerprint() == "e501a81064aa66850373aa453b95e462"
    assert compute_fingerprint(rule(alpha=0.25)) == "cbf8c853a5c7b518b255a0da5345e992"
    assert (
        compute_fingerprint(glie.Sarsa(epsilon=glie.Linear(over=9)))
        == "fef2362270917148f3367b759b2c7efd"
    )


def test_every_edit_changes_the_identity(tmp_path):
    sources = [SOURCE, *(SOURCE.replace(str(number), "256") for number in range(101, 135))]
    digests = {
        write_and_load(tmp_path / "shop.py", source).compute_fingerprint() for source in sources
    }
    assert len(digests) == len(sources)


def test_formatting_comments_docstrings_and_file_name_are_ignored(tmp_path):
    reformatted = "\n\n" + ast.unparse(ast.parse(SOURCE)).replace("Docstring", "Other text")
    original = write_and_load(tmp_path / "shop.py", SOURCE).compute_fingerprint()
    assert write_and_load(tmp_path / "other.py", reformatted).compute_fingerprint() == original


def test_a_notebook_cell_has_the_identity_of_the_same_file(tmp_path, monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, SOURCE.splitlines(True), "<cell>"))
    scope = {"__name__": "__main__"}
    for statement in ast.parse(SOURCE).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), scope)
    assert (
        scope["shop"].compute_fingerprint()
        == write_and_load(tmp_path / "shop.py", SOURCE).compute_fingerprint()
    )


def test_the_identity_survives_cloudpickle_to_another_process(tmp_path):
    source = SOURCE.replace("@functools.cache", "")  # Pickled by reference.
    objects = [write_and_load(tmp_path / "shop.py", source, name) for name in ("shop", "Rule")]
    script = (
        "import pickle, sys; from glie.jit.fingerprint import compute_fingerprint; "
        "print(compute_fingerprint(pickle.load(sys.stdin.buffer)))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=cloudpickle.dumps(objects), text=False
    )
    assert output.decode().strip() == compute_fingerprint(objects)


def test_a_file_edited_after_import_does_not_identify_the_running_code(tmp_path):
    path = tmp_path / "price.py"
    template = "def get_price(stock):\n    return stock * {}\n"
    moved = write_and_load(path, template.format(1), "get_price")
    path.write_text("# A new comment.\n" + template.format(1))
    assert compute_fingerprint(moved) == compute_fingerprint(load_object(f"{path}:get_price"))

    functions = [write_and_load(path, template.format(n), "get_price") for n in (2, 3, 44)]
    assert len(set(map(compute_fingerprint, functions))) == 3


@pytest.mark.parametrize("class_name", ["Kernel", "CPUDispatcher"])
def test_a_user_class_with_the_name_of_a_dispatcher_is_hashed_by_its_attributes(class_name):
    cls = type(class_name, (Node,), {})
    assert compute_fingerprint(cls(1, None)) != compute_fingerprint(cls(2, None))


def test_code_without_source_is_identified_by_bytecode():
    first, same, other = (eval(f"lambda state: state + {number}") for number in (1, 1, 2))
    assert compute_fingerprint(first) == compute_fingerprint(same) != compute_fingerprint(other)


@pytest.mark.parametrize(
    "source",
    [
        "import rates\ndef read(module): return module.RATE\ndef step(): return read(rates)",
        "import rates\ndef step(name='RATE'): return getattr(rates, name)",
        "def step():\n    from rates import RATE\n    return RATE",
    ],
)
def test_a_module_attribute_is_hashed_for_each_access_form(source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    digests = set()
    for rate in (1, 22):
        (tmp_path / "rates.py").write_text(f"RATE = {rate}")
        digests.add(compute_fingerprint(write_and_load(tmp_path / "shop.py", source, "step")))
        sys.modules.pop("rates", None)
    assert len(digests) == 2


@pytest.mark.parametrize("compute_digest", [compute_fingerprint, compute_compile_key])
def test_constants_of_an_installed_package_are_hashed(compute_digest, tmp_path, monkeypatch):
    source = (
        "import enum\nRATE = 11\nNAME = b'12'\n_cache = {}\nCost = enum.Enum('Cost', {'A': 13})\n"
        "def get_price(): return RATE, NAME, Cost.A.value, _cache"
    )
    directories = (*introspection._INSTALL_DIRECTORIES, str(tmp_path))
    monkeypatch.setattr(introspection, "_INSTALL_DIRECTORIES", directories)
    digests = set()
    for number in range(10, 14):
        path = tmp_path / f"prices{number}.py"
        path.write_text(source.replace(str(number), "99"))
        spec = importlib.util.spec_from_file_location("prices", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "prices", module)
        spec.loader.exec_module(module)
        digests.add(compute_digest(module.get_price))
        module._cache["key"] = 1
        assert compute_digest(module.get_price) in digests
    assert len(digests) == 4


def test_a_built_in_is_identified_by_its_name_and_non_default_settings():
    class Renamed(glie.QLearning):
        __module__ = "glie.methods.renamed"
        name = "q-learning"
        added: float = 1.0

    assert compute_fingerprint(Renamed(alpha=0.5)) == compute_fingerprint(glie.QLearning(alpha=0.5))
    methods = [Renamed(), Renamed(added=2), Renamed(alpha=0.5), Renamed(epsilon=0.5), glie.Sarsa()]
    assert len(set(map(compute_fingerprint, methods))) == len(methods)


def test_sharing_a_schedule_does_not_change_the_identity():
    schedule = glie.Linear(first=0.5, last=0.1, over=9)
    method = glie.Sarsa(alpha=schedule, epsilon=schedule)
    assert compute_fingerprint(decode_method(method.to_json())) == compute_fingerprint(method)
