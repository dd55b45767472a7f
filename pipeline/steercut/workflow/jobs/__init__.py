"""One function per rule: read, call a stage, write. They are grouped by the libraries they load."""

from pkgutil import resolve_name
from typing import Any

from steercut.workflow.runtime import Job


def run_job(name: str, input: Any, output: Any, params: Any, threads: int, log: Any) -> None:
    """Run `module:function` of this package, importing it only now."""
    Job(input, output, params, threads, log).run(resolve_name(f"{__name__}.{name}"))
