"""Reduces Numba's multi-line compile errors to one line about the user's code."""

import re
from pathlib import Path

import numba

from glie.jit.packed_types import USER_MESSAGE_PREFIX

_INTERNAL_DIRECTORIES = (str(Path(__file__).parents[1]), *numba.__path__)
_PREAMBLES = ("Failed in", "Internal error at")
_ANSI_COLOR = r"\x1b\[\d*m"
_MAX_CAUSE_LENGTH = 200


def is_internal_path(filename: str) -> bool:
    """Return whether a source file belongs to glie or Numba."""
    return str(Path(filename).resolve()).startswith(_INTERNAL_DIRECTORIES)


def find_user_location(message: str) -> str | None:
    """Return the first source location in `message` that is outside glie and Numba."""
    for filename, line_number in re.findall(r'File "(.+?)", line (\d+)', message):
        if not is_internal_path(filename):
            return f"line {line_number} of {Path(filename).name}"
    return None


def summarize_compile_error(message: str, subject: str = "it") -> str:
    """Return `message` as one line. `subject` names the code if no user location is found."""
    message = re.sub(_ANSI_COLOR, "", message)
    if user_message := re.search(f"{USER_MESSAGE_PREFIX}(.*)", message):
        return user_message[1]
    lines = (line.strip(" -:.") for line in message.splitlines())
    cause = next((line for line in lines if line and not line.startswith(_PREAMBLES)), "")
    call = re.search(">>> _?(.*)", message)
    if call and cause.startswith("No implementation"):
        cause = f"No implementation of {call[1]}"
    cause = re.sub(r"#\w+| at 0x[0-9a-f]+", "", cause)  # Struct type hashes and addresses.
    location = find_user_location(message) or subject
    return f"Numba cannot compile {location} ({cause[:_MAX_CAUSE_LENGTH]})"
