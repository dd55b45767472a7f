"""Turn electron-microscopy volumes into neurons."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steercut.errors import InputError

if TYPE_CHECKING:
    from steercut import multicut
    from steercut.bioimageio import export
    from steercut.in_memory import segment, train
    from steercut.inspection import inspect
    from steercut.scoring import score

__version__ = "0.3.0"
__all__ = ["InputError", "export", "inspect", "multicut", "score", "segment", "train"]
_HOME_OF = {
    "export": "bioimageio",
    "inspect": "inspection",
    "score": "scoring",
    "segment": "in_memory",
    "train": "in_memory",
}


def __getattr__(name: str) -> Any:
    """Import on first use: the command line starts in a fraction of the time."""
    if name == "multicut":
        return import_module("steercut.multicut")
    if name in _HOME_OF:
        return getattr(import_module(f"steercut.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module 'steercut' has no attribute '{name}'")
