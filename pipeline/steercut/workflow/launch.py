"""Start Snakemake on the rules that this package carries."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from steercut.errors import InputError
from steercut.files import write_text

SNAKEFILE = Path(__file__).with_name("Snakefile")
CONFIGS = Path(__file__).parents[1] / "configs"
GENERATED_CONFIG = Path("work", "config.yaml")


def find_config(name: str) -> Path:
    shipped = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(name.removesuffix(".yaml"))
    if path is None:
        raise InputError(f"{name}: no such config. Give a YAML file, or one of {', '.join(shipped)}.")
    try:
        values = yaml.safe_load(path.read_text(encoding="utf-8"))
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{path}: not YAML in UTF-8 ({error}). Correct it there.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: it holds no settings. Write them as 'key: value' lines.")
    return path


def run_snakemake(config: Path, options: Sequence[str], defaults: Sequence[str] = ()) -> None:
    from snakemake.cli import args_to_api, parse_args

    arguments = [*defaults, "--configfile", str(config.absolute()), "--snakefile", str(SNAKEFILE), *options]
    parser, parsed = parse_args(arguments)
    if not args_to_api(parsed, parser):
        raise SystemExit(1)


def run_in_folder(folder: Path, values: dict[str, Any], options: Sequence[str]) -> None:
    """Run the config `values` with all its files, and Snakemake's own, in `folder`."""
    from steercut.config import parse_config
    from steercut.workflow.plan import Plan

    values = json.loads(json.dumps({**values, "output": folder}, default=lambda path: str(path.absolute())))
    Plan(parse_config(values, "the command line"))  # Bad input leaves no folder behind.
    try:
        write_text(folder / GENERATED_CONFIG, yaml.safe_dump(values))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Choose another output folder.") from None
    run_snakemake(folder / GENERATED_CONFIG, options, ["--directory", str(folder), "--quiet", "all"])


def refuse_results_of_another(folder: Path, raw: Path) -> None:
    """Results may be replaced only by those of the same raw file."""
    if not any(
        (folder / name).exists() for name in ("neurons.tif", "membranes.tif", "boundaries.tif", "report.html")
    ):
        return
    record = folder / "resolved-config.yaml"
    volumes = yaml.safe_load(record.read_bytes())["volumes"] if record.exists() else {}
    if [Path(volume["raw"]).resolve() for volume in volumes.values()] != [raw.resolve()]:
        raise InputError(
            f"{folder}: it holds results of another input. Choose another folder, or pass --overwrite."
        )
