"""Turn electron-microscopy volumes into neurons."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steercut.errors import InputError

if TYPE_CHECKING:
    from steercut import multicut
    from steercut.in_memory import segment
    from steercut.scores import score

__version__ = "0.1.0"
__all__ = ["InputError", "multicut", "score", "segment"]
_HOME_OF = {"score": "steercut.scores", "segment": "steercut.in_memory"}


def __getattr__(name: str) -> Any:
    """Import on first use: the command line starts in a fraction of the time."""
    if name == "multicut":
        return import_module("steercut.multicut")
    if name in _HOME_OF:
        return getattr(import_module(_HOME_OF[name]), name)
    raise AttributeError(f"module 'steercut' has no attribute '{name}'")
