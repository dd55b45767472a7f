"""The jobs from membranes to a partition of the superpixels."""

from pathlib import Path

from steercut.config import ForestConfig, MulticutConfig, WatershedConfig
from steercut.costs.edge_costs import Evidence, fit_forests, judge_lifted_edges, judge_local_edges
from steercut.costs.truth import regions_of
from steercut.features import EdgeTable, describe_edges
from steercut.model import load_model, save_model
from steercut.neurons import group_superpixels
from steercut.superpixels import oversegment, stack_superpixels
from steercut.workflow.runtime import Job
from steercut.workflow.storage import load_blocks, load_table, load_volume, save_table, save_volumes


def superpixels(job: Job) -> None:
    membranes, config = load_volume(job.input[0], "membranes"), WatershedConfig(**job.params.watershed)
    ids = oversegment(membranes, job.params.voxel_size_nm, config, threads=job.threads)
    save_volumes(job.output[0], superpixels=ids)


def features(job: Job) -> None:
    ids = load_blocks(job.input.superpixels, "superpixels", stack_superpixels)
    membranes, raw = load_blocks(job.input.membranes, "membranes"), load_volume(job.input.volume, "raw")
    table = describe_edges(ids, membranes, raw, job.params.voxel_size_nm, threads=job.threads)
    job.record(f"{table.n_nodes} superpixels, {len(table.edges)} edges")
    save_table(job.output[0], table)


def forests(job: Job) -> None:
    ids = load_blocks(job.input.superpixels, "superpixels", stack_superpixels)
    table, regions = (
        load_table(job.input.edges, EdgeTable),
        regions_of(load_volume(job.input.volume, "is_membrane")),
    )
    config = ForestConfig(**job.params.forests)
    fitted = fit_forests(table, ids, regions, config, seed=job.params.seed, threads=job.threads)
    model = load_model(Path(job.input.network)).with_forests(fitted, WatershedConfig(**job.params.watershed))
    save_model(Path(job.output[0]), model)


def local_costs(job: Job) -> None:
    table, model = load_table(job.input.edges, EdgeTable), load_model(Path(job.input.model))
    save_table(job.output[0], judge_local_edges(table, model.forests, job.threads))


def lifted_costs(job: Job) -> None:
    table, local = load_table(job.input.edges, EdgeTable), load_table(job.input.local, Evidence)
    lifted = judge_lifted_edges(table, local, load_model(Path(job.input.model)).forests, job.threads)
    job.record(f"{len(lifted.pairs)} lifted edges")
    save_table(job.output[0], lifted)


def multicut(job: Job) -> None:
    local, lifted = load_table(job.input.local, Evidence), load_table(job.input.lifted, Evidence)
    n_nodes = load_table(job.input.edges, EdgeTable).n_nodes
    solution = group_superpixels(n_nodes, local, lifted, MulticutConfig(**job.params.multicut))
    job.record(f"Energy {solution.energy:.2f}, lower bound {solution.lower_bound:.2f}")
    save_table(job.output[0], solution)
