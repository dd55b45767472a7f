"""The jobs that write what users take away."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from steercut import tables
from steercut.boundaries import draw_boundaries
from steercut.boxes import Box, corner_of, sections_of, whole
from steercut.checks import reading_of
from steercut.costs.evidence import Evidence
from steercut.data import isbi2012
from steercut.files import whole_or_not_at_all, write_text
from steercut.ids import looked_up
from steercut.neurons import Grouping
from steercut.scoring import score, score_volume
from steercut.sources import checked_source
from steercut.volumes.writing import write_hdf5, write_tiff
from steercut.workflow.runtime import Job
from steercut.workflow.storage import load_table


def relabel(job: Job) -> None:
    store, solution = job.store, load_table(job.input.solution, Grouping)
    neuron_ids = solution.neuron_ids()
    for _, box in job.each_block("painting neurons"):
        store["neurons"][box] = looked_up(store["superpixels"][box], solution.nodes, neuron_ids)


def export(job: Job) -> None:
    path, layout = Path(job.output[0]), job.store.layout
    array = job.store["neurons" if path.stem == "boundaries" else path.stem]
    if path.suffix == ".zarr":
        job.store.publish(path.stem, path)
    elif path.suffix == ".h5":
        boxes = map(layout.grid.box, range(len(layout.grid)))
        write_hdf5(path, ((box, array[box]) for box in boxes), array.chunks.dtype.name, layout.frame)
    else:
        sections: Iterator[np.ndarray] = (s for box in sections_of(layout.shape) for s in array[box])
        if path.stem == "boundaries":
            sections = map(draw_boundaries, sections)
        write_tiff(
            path, sections, np.uint32 if path.stem in ("neurons", "superpixels") else np.float32, layout.frame
        )


def write_tables(job: Job) -> None:
    store, solution = job.store, load_table(job.input.solution, Grouping)
    corner = corner_of(checked_source(job.plan.volumes[job.name]).raw.region)
    evidence = (store.load("evidence", block, Evidence) for block in range(len(store.layout.grid)))
    with whole_or_not_at_all(Path(job.output.edges)) as partial, partial.open("w") as file:
        doubts = tables.write_edges(file, evidence, solution, job.params.multicut["bias"])
    with whole_or_not_at_all(Path(job.output.assignments)) as partial, partial.open("w") as file:
        tables.write_assignments(file, solution)
    write_text(Path(job.output.proofreading), tables.proofreading_sheet(doubts, store.layout.shape, corner))


def write_scores(job: Job) -> None:
    store, source = job.store, checked_source(job.plan.volumes[job.name])
    labels, reading = source.labels, reading_of(source)
    assert labels is not None

    def scored(name: str) -> dict[str, Any]:
        def read(box: Box) -> np.ndarray:
            return 1 - store[name][box] if name == "membranes" else store[name][box]

        options: dict[str, Any] = {
            "mask": source.mask,
            "pixel_nm": source.voxel_size_nm[2],
            "threads": job.threads,
        }
        return asdict(score_volume(labels, reading, read, name != "membranes", **options))

    result = scored("neurons")
    result |= {"network_alone": scored("membranes"), "superpixels": scored("superpixels")}
    summary = f"{job.name}: V_Rand {result['v_rand']:.5f}, V_Info {result['v_info']:.5f}"
    if result["in_3d"]:
        summary += f", variation of information {result['in_3d']['variation_of_information']:.3f} bits"
    if labels.shape == isbi2012.SHAPE and isbi2012.has_pixels_of("test-volume.tif", source.raw.read()):
        third, submission = isbi2012.SCRIPT_SECTIONS, draw_boundaries(store["neurons"][whole(labels.shape)])
        result["every_third_section"] = asdict(score(labels.read()[third], submission[third]))
        result["place"] = isbi2012.place_among_published(result["v_rand"])
        summary += f", place {result['place']} when set among {len(isbi2012.PUBLISHED)} published entries"
    job.say(summary)
    write_text(Path(job.output[0]), json.dumps(result, indent=2))
