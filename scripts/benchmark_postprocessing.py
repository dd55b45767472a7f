"""Time and score membranes-to-neurons beside elf. docs/postprocessing-benchmarks.md has the commands.

DATA holds isbi2012/, vnc/, fib-medulla/ and multicut/; RUN is the output of isbi2012-cpu.yaml;
NIFTY_PYTHON is an interpreter that has elf 0.7 on nifty and vigra.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import typer

from postprocessing_cases import CASES, Case
from steercut import multicut
from steercut.config import ForestConfig, MulticutConfig
from steercut.costs.edge_costs import Evidence, Forests, fit_forests, judge_lifted_edges, judge_local_edges
from steercut.export import paint_neurons
from steercut.features import EdgeTable, describe_edges
from steercut.multicut.problem import Problem
from steercut.neurons import group_superpixels
from steercut.superpixels import oversegment
from steercut.workflow.storage import load_table

app = typer.Typer(add_completion=False)
Described = tuple[EdgeTable, np.ndarray]
MEMBRANE_COLUMNS = 9


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def ask_peer(python: str, function: str, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "request"), Path(folder, "answer")
        request.write_bytes(pickle.dumps((function, arguments)))
        subprocess.run([python, Path(__file__).with_name("elf_peer.py"), request, answer], check=True)
        return pickle.loads(answer.read_bytes())


def describe(case: Case, raw: np.ndarray, membranes: np.ndarray) -> Described:
    ids = oversegment(membranes, case.voxel_size_nm, case.watershed, per_section=case.per_section)
    return describe_edges(ids, membranes, raw, case.voxel_size_nm, per_section=case.per_section), ids


def fit_each(case: Case, described: list[Described]) -> list[Forests]:
    pairs = zip(described, case.blocks, strict=True)
    return [fit_forests(*edges, block.regions, ForestConfig(), seed=0) for edges, block in pairs]


def segment(table: EdgeTable, ids: np.ndarray, forests: Forests, is_lifted: bool) -> np.ndarray:
    local = judge_local_edges(table, forests)
    lifted = judge_lifted_edges(table, local, forests) if is_lifted else None
    return paint_neurons(ids, group_superpixels(table.n_nodes, local, lifted, MulticutConfig()).labels)


def cross_validate(
    described: list[Described], forests: list[Forests], is_lifted: bool
) -> list[tuple[int, np.ndarray]]:
    return [
        (i, segment(*described[i], forests[j], is_lifted)) for i, j in permutations(range(len(forests)), 2)
    ]


def mean_scores(case: Case, folds: list[tuple[int, np.ndarray]]) -> str:
    scores = [case.measure(*fold) for fold in folds]
    return ", ".join(f"{name} {np.mean([s[name] for s in scores]):.4f}" for name in scores[0])


def compare(name: str, case: Case, pythons: dict[str, str]) -> None:
    described = [describe(case, block.raw, block.membranes) for block in case.blocks]
    forests = fit_each(case, described)

    def whole(volume: tuple[np.ndarray, np.ndarray], is_lifted: bool) -> np.ndarray:
        return segment(*describe(case, *volume), forests[0], is_lifted)

    results: dict[str, dict[str, Any]] = {}
    for label, is_lifted in (("steercut", False), ("steercut, lifted", True)):
        folds = cross_validate(described, forests, is_lifted)
        results[label] = {
            "folds": folds,
            "seconds": [timed(partial(whole, v, is_lifted))[1] for v in case.timed],
        }
    for label, python in pythons.items():
        results[label] = ask_peer(
            python, "segment", list(map(tuple, case.blocks)), case.timed, case.per_section
        )
    for label, result in results.items():
        times = (f"{raw.shape}: {s:.2f} s" for (raw, _), s in zip(case.timed, result["seconds"], strict=True))
        print(name, label, mean_scores(case, result["folds"]), *times, sep=" | ", flush=True)


@app.command()
def peers(data: Path, run: Path, nifty_python: str, only: str | None = None, elf: bool = True) -> None:
    """Cross-validated scores and times of steercut and both elves, on the same membranes."""
    pythons = {"elf 0.7 on nifty": nifty_python, "elf 0.9": sys.executable} if elf else {}
    for name in [only] if only else CASES:
        compare(name, CASES[name](data, run), pythons)


@app.command()
def features(data: Path, run: Path) -> None:
    """What fewer features lose, and what elf's 364 would add, on steercut's superpixels."""
    for name in ("isbi", "vnc"):
        compare_features(name, CASES[name](data, run))


def compare_features(name: str, case: Case) -> None:
    import elf_peer

    described = [describe(case, block.raw, block.membranes) for block in case.blocks]
    variants: dict[str, list[Described]] = {"membranes only": [], "default": described, "with elf's": []}
    for (table, ids), block in zip(described, case.blocks, strict=True):
        graph = elf_peer.graph_and_ids(ids)
        theirs = elf_peer.edge_features(graph, ids, block.raw, block.membranes, per_section=True)
        both = np.hstack([table.features, theirs[graph[0].find_edges(table.edges.astype(np.uint64))]])
        variants["with elf's"].append((replace(table, features=both.astype(np.float32)), ids))
        variants["membranes only"].append(
            (replace(table, features=table.features[:, :MEMBRANE_COLUMNS]), ids)
        )
    for label, variant in variants.items():
        print(
            name, label, mean_scores(case, cross_validate(variant, fit_each(case, variant), False)), sep=" | "
        )


@app.command()
def solvers(data: Path, run: Path, nifty_python: str, time_limit: float = 20) -> None:
    """The exact solvers, and the default lifted solver against nifty's Kernighan-Lin."""
    problems: dict[str, tuple[np.ndarray, ...]] = {}
    for volume in ("test", "held-out"):
        files = (f"{run}/work/{volume}/{kind}-costs.safetensors" for kind in ("local", "lifted"))
        local, lifted = (load_table(file, Evidence) for file in files)
        problems[volume] = local.pairs, local.costs()
        for weight in (MulticutConfig().lifted_weight, 0.5):
            problems[f"{volume}, lifted at {weight}"] = (
                *problems[volume],
                lifted.pairs,
                weight * lifted.costs(),
            )
    for path in sorted(data.glob("multicut/*-train.npz")):
        problems[path.stem] = np.load(path)["uv_ids"], np.load(path)["costs"]

    multicut.solve(*problems["held-out"], exact=True)  # Loads the compiled code.
    for name, arrays in problems.items():
        quick, quick_s = timed(partial(multicut.solve, *arrays))
        exact, exact_s = timed(partial(multicut.solve, *arrays, exact=True, time_limit=time_limit))
        cells = [
            f"{[len(edges) for edges in arrays[::2]]} edges",
            f"default {quick.energy:.2f} in {quick_s:.2f} s",
        ]
        cells.append(
            f"exact {exact.energy:.2f}, gap {exact.energy - exact.lower_bound:.3f} in {exact_s:.1f} s"
        )
        if len(arrays) == 4:
            labels = ask_peer(nifty_python, "solve_lifted", *arrays)
            cells.append(f"nifty {Problem.checked(*arrays, n_nodes=None).energy(labels):.2f}")
        print(name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    app()
