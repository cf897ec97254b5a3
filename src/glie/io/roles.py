"""Assign roles, such as state or reward, to the columns of a table."""

import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from glie.core.errors import ConfigurationError, DataError, format_suggestion

Columns = Mapping[str, str | Sequence[str] | None]
"""User-specified headers by role. Several headers for one role form a tuple label.

None or "" disables the role, even if a header matches it.
"""

LABEL_ROLES = ("state", "next_state", "action", "episode")
NUMBER_ROLES = ("probability", "propensity", "reward", "cost")

DONE_NAMES = ("done", "dones", "isdone", "ends", "ended", "finished")
"""Headers for `terminated` that may also be set at a time limit."""

HEADER_ALIASES = {
    "state": "s from fromstate statefrom idstatefrom currentstate stateid idstate source obs "
    "observation observations states context",
    "action": "a act actions idaction actionid decision choice arm treatment",
    "next_state": "next to tostate stateto idstateto newstate statenext nextstateid snext nexts "
    "sprime sp s2 ns s' state' successor destination nextobs nextobservation "
    "nextobservations nextstates newobs",
    "probability": "p prob pr proba chance transitionprobability transitionprob",
    "reward": "r rewards rew payoff profit",
    "cost": "costs",
    "terminated": "terminal isterminal terminals terminations terminates terminateds gameover "
    + " ".join(DONE_NAMES),
    "truncated": "timeout timeouts truncations truncateds istruncated timelimittruncated islast",
    "episode": "episodeid epsid ep trajectory trajectoryid traj session sessionid",
    "time": "t step timestep timestamp date datetime period",
    "propensity": "propensityscore pscore actionprob actionprobability behaviourprobability "
    "behaviorprobability behaviourprob behaviorprob loggingprobability probability prob",
    "needs_legal": "",
}
"""Normalized header aliases by role. The role's own name takes precedence over them."""

NO_COLUMN = (None, "")
_UNIT_SUFFIX = re.compile(r"(?<=\S)\s*(\(.*\)|\[.*\])\s*$")


def is_frame(value: object) -> bool:
    """Whether `value` is a pandas or Polars frame, without importing either."""
    return any(base.__name__ in ("DataFrame", "LazyFrame") for base in type(value).__mro__)


def normalize_header(header: str) -> str:
    """Case-fold `header` and remove its spaces and punctuation."""
    text = unicodedata.normalize("NFKC", header).casefold().replace("’", "'")
    return re.sub(r"[^\w']|_", "", text)


@dataclass(frozen=True)
class Roles:
    """The roles that a kind of table has, and the headers that the user specified for them."""

    required: Sequence[str]
    optional: Sequence[str]
    overrides: Columns

    def __post_init__(self) -> None:
        if not isinstance(self.overrides, Mapping):
            raise ConfigurationError(
                "columns must be a dict from roles to headers, such as {'state': 'age'}, "
                f"not {self.overrides!r}."
            )
        known = [*self.required, *self.optional]
        for role in self.overrides:
            if role not in known:
                hint = format_suggestion(role, known) or f" The roles are {', '.join(known)}."
                raise ConfigurationError(f"There is no column role {role!r}.{hint}")

    def _find_candidates(self, header: Sequence[str]) -> dict[str, list[list[int]]]:
        """Map each role in `header` to the matching column indices for each of its components."""
        candidates = {
            role: _match_names(names, header)
            for role, names in self.overrides.items()
            if names not in NO_COLUMN
        }
        assigned = {index for parts in candidates.values() for part in parts for index in part}
        keys = {
            i: normalize_header(_UNIT_SUFFIX.sub("", name))
            for i, name in enumerate(header)
            if i not in assigned
        }
        exclusive_roles = {"reward": "cost", "cost": "reward"}
        for role in [*self.required, *self.optional]:
            if (
                role not in self.overrides
                and self.overrides.get(exclusive_roles.get(role, "")) in NO_COLUMN
            ):
                name = normalize_header(role)
                aliases = HEADER_ALIASES[role].split()
                exact_matches = [i for i, key in keys.items() if key == name]
                alias_matches = [i for i, key in keys.items() if key in aliases]
                if exact_matches or alias_matches:
                    candidates[role] = [exact_matches or alias_matches]
        return candidates

    def count_matches(self, header: Sequence[str]) -> int:
        """Count the roles that a candidate header row names."""
        return sum(all(parts) for parts in self._find_candidates(header).values())

    def is_match(self, header: Sequence[str]) -> bool:
        candidates = self._find_candidates(header)
        return all(role in candidates for role in self.required) and all(
            map(all, candidates.values())
        )

    def locate_columns(self, header: Sequence[str], source: str) -> dict[str, list[int]]:
        """Return the column indices of each role. `source` names the table in error messages."""
        candidates = self._find_candidates(header)
        header_list = ", ".join(repr(name) for name in header[:30] if name)
        for role, parts in candidates.items():
            if not all(parts):
                raise DataError(
                    f"{source} has no column {self.overrides[role]!r} for {role}. "
                    f"It has {header_list}."
                )
            if len(parts) > 1 and role not in LABEL_ROLES:
                raise ConfigurationError(
                    f"columns must name one column for {role}, not {self.overrides[role]!r}."
                )
            ambiguous = next((part for part in parts if len(part) > 1), None)
            if ambiguous is not None:
                names = " and ".join(repr(header[index]) for index in ambiguous)
                raise DataError(
                    f"{source} has the columns {names}, and any could be the {role}. "
                    f"Rename one, or {format_role_hint(role)}."
                )
        missing_roles = [role for role in self.required if role not in candidates]
        if missing_roles:
            role = missing_roles[0]
            raise DataError(
                f"{source} has no {role} column. It has {header_list}. "
                f"Name a column {role!r}, or {format_role_hint(role)}."
            )
        return {role: [part[0] for part in parts] for role, parts in candidates.items()}


def format_role_hint(role: str, header: str | None = None) -> str:
    shell_argument, python_argument = (
        ("NAME", "NAME") if header is None else (shlex.quote(header), repr(header))
    )
    return (
        f"name it with --column {role}={shell_argument} "
        f"(in Python, columns={{{role!r}: {python_argument}}})"
    )


def is_default_header(header: str, role: str) -> bool:
    """Whether a column with this header would get the role by default."""
    names = [normalize_header(role), *HEADER_ALIASES[role].split()]
    return normalize_header(_UNIT_SUFFIX.sub("", header)) in names


def find_headers(names: str, header: Sequence[str]) -> list[str]:
    """Return the headers that match the comma-separated `names`, or [] if any has no match."""
    matches = _match_names(names, header)
    return [header[index] for match in matches for index in match] if all(matches) else []


def _match_names(names: object, header: Sequence[str]) -> list[list[int]]:
    if isinstance(names, str) or not isinstance(names, Sequence):
        unsplit_matches = _match_name(str(names), header)
        return (
            [unsplit_matches]
            if unsplit_matches or "," not in str(names)
            else _match_names(str(names).split(","), header)
        )
    return [_match_name(str(name), header) for name in names] or [[]]


def _match_name(name: str, header: Sequence[str]) -> list[int]:
    key = normalize_header(name)
    return (
        [i for i, title in enumerate(header) if title == name]
        or [i for i, title in enumerate(header) if key and normalize_header(title) == key]
        or [
            i
            for i, title in enumerate(header)
            if key and normalize_header(_UNIT_SUFFIX.sub("", title)) == key
        ]
    )
