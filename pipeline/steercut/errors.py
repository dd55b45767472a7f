"""How a user's mistake is reported."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A user's mistake. The message gives the file, the fact and the fix."""


def raise_all(faults: Iterable[str]) -> None:
    if lines := list(dict.fromkeys(faults)):
        raise InputError("\n".join(lines))


@contextmanager
def noted_in(faults: list[str]) -> Iterator[None]:
    """Go on after a mistake, so that all can be reported together."""
    try:
        yield
    except InputError as error:
        faults.append(str(error))


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
