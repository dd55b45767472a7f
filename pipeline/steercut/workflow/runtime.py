"""What surrounds the jobs: one run per folder, logs, progress, and how a user's mistake ends a run."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from numba.core.event import install_timer
from rich.console import Console
from rich.progress import Progress

from steercut.config import Config, parse_config
from steercut.errors import InputError
from steercut.workflow.plan import Plan

_held_locks: list[FileLock] = []


def checked_config(values: dict[str, Any], source: object) -> Config:
    """Check settings and files, then make the output folder: bad input leaves none behind."""
    config = parse_config(values, str(source))
    work = Plan(config).work
    try:
        work.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{config.output}: {error.strerror}. Choose another output folder.") from None
    return config


def start(plan: Plan) -> None:
    """Claim the output folder. Unlike Snakemake's lock, this one ends with its process."""
    _held_locks.append(FileLock(plan.work / "lock"))
    try:
        _held_locks[-1].acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{plan.config.output}: another run is using this folder. Wait for it to end."
        ) from None
    plan.save_config()
    # Snakemake would wait for running jobs. Any moment is safe to stop at, so Ctrl-C stops at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Job:
    """A rule's files and settings, its log, and its progress bar."""

    def __init__(self, input: Any, output: Any, params: Any, threads: int, log: Any) -> None:
        self.input, self.output, self.params, self.threads = input, output, params, threads
        self.log = Path(log[0])

    def run(self, work: Callable[["Job"], None]) -> None:
        started = time.perf_counter()
        self.log.touch()
        try:
            with install_timer("numba:compile", self._report_compilation):
                work(self)
        except InputError as error:
            self.say(f"Error: {error}")
            os._exit(2)  # Raised, it would reach the user inside Snakemake's traceback.
        self.record(f"Finished in {time.perf_counter() - started:.1f} s")

    def _report_compilation(self, seconds: float) -> None:
        self.say(f"Compiling took {seconds:.1f} s; later runs find the result cached.")

    def record(self, message: str) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            print(time.strftime("%F %T"), message, file=file)

    def say(self, message: str) -> None:
        self.record(message)
        print(message, file=sys.stderr, flush=True)

    @contextmanager
    def progress(self, description: str, total: int) -> Iterator[Callable[..., None]]:
        """Yield a function that takes rich's `advance`, `completed` or `total`."""
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            if console.is_terminal:
                console.show_cursor()  # Ctrl-C leaves no time to bring it back.
            task = bar.add_task(description, total=total)
            yield lambda **change: bar.update(task, **change)
