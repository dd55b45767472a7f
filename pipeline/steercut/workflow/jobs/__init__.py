"""One function per rule: read, call a stage, write. They are grouped by the libraries they load."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from steercut.workflow.plan import Plan
from steercut.workflow.runtime import Job


def run_job(name: str, plan: Plan, rule: Mapping[str, Any]) -> None:
    """Run `module:function` of this package, importing it only now. `rule` is a run block's names."""
    Job(plan, rule).run(resolve_name(f"{__name__}.{name}"))
