"""The classic figures, one per module. A figure's name is its module's name with hyphens.

Each module uses only the public API, and defines `compute()` and `draw(result)`, which returns a
Matplotlib figure. The first line of its docstring is its description. "Sutton and Barto" is
Reinforcement Learning: An Introduction, second edition, 2018.
"""

import importlib
import pkgutil
from types import ModuleType

from glie.core.errors import validate_choice


def get_figure_names() -> list[str]:
    return [module_info.name.replace("_", "-") for module_info in pkgutil.iter_modules(__path__)]


def load_figure(name: str) -> ModuleType:
    module_name = validate_choice("figure", name, get_figure_names()).replace("-", "_")
    return importlib.import_module(f"{__name__}.{module_name}")
