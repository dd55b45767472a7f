"""The command line. Imports wait inside the commands, so that --help is quick."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from steercut.errors import InputError, exit_on_input_error

app = typer.Typer(
    help="Turn electron-microscopy volumes into neurons.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
workflow_command = app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    epilog="Further options, such as --cores 4 or --dry-run, go to Snakemake.",
)
Raw = Annotated[Path, Argument(help="A TIFF stack of grey sections.")]
Labels = Annotated[Path, Argument(help="A TIFF stack with 0 on membranes.")]
VoxelSize = Annotated[tuple[float, float, float], Option(metavar="Z Y X", help="In nanometres.")]
Device = Annotated[str | None, Option(help="auto, cpu or cuda.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]


@workflow_command
def run(
    context: Context, config: Annotated[str, Argument(help="A YAML file, or a shipped config's name.")]
) -> None:
    """Run the whole workflow."""
    from steercut.workflow.launch import find_config, run_snakemake

    run_snakemake(find_config(config), context.args)


@workflow_command
def train(
    context: Context,
    raw: Raw,
    labels: Labels,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    voxel_size: VoxelSize,
    minutes: Annotated[float | None, Option(help="A time budget for the network.")] = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train the network on the first four fifths of the sections, and the forests on the rest."""
    from steercut.volumes import read_volume
    from steercut.workflow.launch import run_settings

    if output.is_dir():
        raise InputError(f"{output}: this is a folder. Name a file for the model.")
    if output.exists() and not overwrite:
        raise InputError(f"{output}: it exists. Choose another name, or pass --overwrite.")
    if (depth := len(read_volume(raw))) < 3:
        raise InputError(f"{raw}: training needs 3 sections or more, and it has {depth}. Label more.")
    first = depth - max(depth // 5, 2)
    values = {
        "train": {"raw": raw, "labels": labels},
        "model_output": output,
        "output": output.with_name(f"{output.name}.run"),
        "voxel_size_nm": voxel_size,
        "split": {"network": (0, first - 1), "forests": (first, depth - 1), "held_out": None},
        "training": _given(minutes=minutes),
        "hardware": _given(device=device),
    }
    # An existing MODEL could otherwise pass for this run's.
    run_settings(values, [*context.args, "--forcerun", "forests"])


@workflow_command
def segment(
    context: Context,
    raw: Raw,
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")],
    model: Annotated[Path, Option(help="A file that training wrote.")],
    voxel_size: VoxelSize,
    membranes: Annotated[Path | None, Option(help="P(membrane), in place of the network's.")] = None,
    bias: Annotated[float | None, Option(help="Above 0.5 favours splits, below it merges.")] = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Write membranes, neurons, challenge-format boundaries and a report."""
    from steercut.workflow.launch import refuse_results_of_another, run_settings

    if not overwrite:
        refuse_results_of_another(output, raw)
    values = {
        "output": output,
        "model": model,
        "volumes": {"volume": _given(raw=raw, membranes=membranes)},
        "voxel_size_nm": voxel_size,
        "multicut": _given(bias=bias),
        "hardware": _given(device=device),
    }
    run_settings(values, context.args)


@app.command()
def score(
    labels: Labels,
    proposal: Annotated[Path, Argument(help="A TIFF stack from 0 (membrane) to 1 (cell).")],
    as_json: Annotated[bool, Option("--json", help="Print everything, per section too.")] = False,
) -> None:
    """Compute the ISBI 2012 challenge's V_Rand and V_Info."""
    from steercut import checks, scores
    from steercut.volumes import read_volume

    truth, boundaries = read_volume(labels), read_volume(proposal)
    checks.require_same_shape(boundaries, proposal, truth, labels)
    checks.require_boundary_image(boundaries, checks.membrane_mask(truth, labels), proposal)
    result = scores.score(truth, boundaries)
    if as_json:
        print(json.dumps(asdict(result)))
        return
    for name, part in (("V_Rand", result.rand), ("V_Info", result.info)):
        print(
            f"{name} {part.value:.5f} "
            f"(split {part.split:.5f}, merge {part.merge:.5f}, threshold {part.threshold:.1f})"
        )


def _given(**options: Any) -> dict[str, Any]:
    """Leave the options that were not given to the config's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def main() -> None:
    with exit_on_input_error():
        app()
