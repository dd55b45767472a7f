import re
from pathlib import Path

from steercut.errors import exit_on_input_error
from steercut.workflow import runtime
from steercut.workflow.jobs import run_job
from steercut.workflow.plan import FORESTS, NETWORK, Plan


if not workflow.configfiles:

    configfile: str(Path(runtime.__file__).parents[1] / "configs" / "demo.yaml")


with exit_on_input_error():
    settings = runtime.checked_config(config, workflow.configfiles[-1])


# Snakemake's record of each file's settings then stays with the files.
workdir: settings.output


plan = Plan(settings)
OUT, WORK, LOGS = plan.output, plan.work, plan.logs
GPUS = int(plan.config.hardware.device != "cpu")


def products(volume):
    """The intermediate files of one volume; `volume` may be a wildcard."""
    folder = WORK / volume
    return {
        "volume": folder / "input.zarr",
        "membranes": [folder / f"membranes-{block}.zarr" for block in plan.blocks],
        "superpixels": [folder / f"superpixels-{block}.zarr" for block in plan.blocks],
        "edges": folder / "edges.safetensors",
        "local": folder / "local-costs.safetensors",
        "lifted": folder / "lifted-costs.safetensors",
        "solution": folder / "solution.safetensors",
        "scores": str(plan.results / "scores.json").replace("{volume}", volume),
    }


def pick(volume, *kinds):
    return {kind: products(volume)[kind] for kind in kinds}


def source_files(wildcards):
    return plan.files(wildcards.volume)


def source_settings(wildcards):
    return plan.volumes[wildcards.volume].model_dump(mode="json")


def source_signature(wildcards):
    return plan.signature(*plan.files(wildcards.volume))


def block_of_count(wildcards):
    return int(wildcards.block), len(plan.blocks)


def result_name(wildcards):
    return plan.result_volume.format(**wildcards)


def volumes_matching(has_membranes):
    names = [name for name, volume in plan.volumes.items() if bool(volume.membranes) == has_membranes]
    return "|".join(map(re.escape, names)) or "(?!)"


def report_inputs():
    files = {}
    for name in plan.segmented:
        kinds = ["volume", "membranes", "superpixels", "solution"] + ["scores"] * (name in plan.scored)
        files |= {f"{name}/{kind}": paths for kind, paths in pick(name, *kinds).items()}
    return files
