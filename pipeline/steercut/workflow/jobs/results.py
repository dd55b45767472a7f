"""The jobs that write what users take away."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from steercut import scores
from steercut.data import isbi2012
from steercut.export import draw_boundaries, paint_neurons
from steercut.files import write_text
from steercut.model import load_model
from steercut.multicut import Solution
from steercut.report.page import VolumeResult, render_report
from steercut.superpixels import stack_superpixels
from steercut.volumes import read_volume, write_volume
from steercut.workflow.runtime import Job
from steercut.workflow.storage import has_volume, load_blocks, load_table, load_volume


def export(job: Job) -> None:
    ids = load_blocks(job.input.superpixels, "superpixels", stack_superpixels)
    neurons, voxel_size = (
        paint_neurons(ids, load_table(job.input.solution, Solution).labels),
        job.params.voxel_size_nm,
    )
    write_volume(Path(job.output.neurons), neurons, voxel_size)
    write_volume(Path(job.output.boundaries), draw_boundaries(neurons), voxel_size)
    write_volume(Path(job.output.membranes), load_blocks(job.input.membranes, "membranes"), voxel_size)


def score(job: Job) -> None:
    cells = ~load_volume(job.input.volume, "is_membrane")
    submission = read_volume(Path(job.input.boundaries))
    ids = load_blocks(job.input.superpixels, "superpixels", stack_superpixels)

    def scored(proposal: np.ndarray, sections: slice = slice(None)) -> dict[str, Any]:
        return asdict(scores.score(cells[sections], proposal[sections], threads=job.threads))

    result = scored(submission)
    result["network_alone"] = scored(1 - load_blocks(job.input.membranes, "membranes"))
    result["superpixels"] = scored(draw_boundaries(ids))
    summary = f"{job.params.name}: V_Rand {result['v_rand']:.5f}, V_Info {result['v_info']:.5f}"
    if isbi2012.has_pixels_of("test-volume.tif", load_volume(job.input.volume, "raw")):
        result["every_third_section"] = scored(submission, isbi2012.SCRIPT_SECTIONS)
        result["place"] = isbi2012.place_among_published(result["v_rand"])
        summary += f", place {result['place']} when set among {len(isbi2012.PUBLISHED)} published entries"
    job.say(summary)
    write_text(Path(job.output[0]), json.dumps(result, indent=2))


def report(job: Job) -> None:
    def result(name: str, first_section: int) -> VolumeResult:
        files = {key.removeprefix(f"{name}/"): paths for key, paths in job.input.items()}
        is_labelled = has_volume(files["volume"], "is_membrane")
        return VolumeResult(
            name=name,
            first_section=first_section,
            raw=load_volume(files["volume"], "raw"),
            membranes=load_blocks(files["membranes"], "membranes"),
            superpixels=load_blocks(files["superpixels"], "superpixels", stack_superpixels),
            solution=load_table(files["solution"], Solution),
            is_membrane=load_volume(files["volume"], "is_membrane") if is_labelled else None,
            scores=json.loads(Path(files["scores"]).read_bytes()) if is_labelled else None,
        )

    volumes = (result(*volume) for volume in job.params.first_sections.items())
    write_text(Path(job.output[0]), render_report(load_model(Path(job.input.model)), volumes, job.threads))
    job.say(f"The report is {Path(job.output[0]).absolute()}")
