"""Start Snakemake on the rules that this package carries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from steercut.errors import InputError
from steercut.files import write_text

SNAKEFILE = Path(__file__).with_name("Snakefile")
CONFIGS = Path(__file__).parents[1] / "configs"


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


def run_snakemake(config: Path, options: Sequence[str]) -> None:
    from snakemake.cli import main

    main(["--configfile", str(config.absolute()), "--snakefile", str(SNAKEFILE), *options])


def run_settings(values: dict[str, Any], options: Sequence[str]) -> None:
    """Write `values` as a config into their output folder, and run it quietly."""
    from steercut.workflow.runtime import checked_config

    config = checked_config(values, "the command line")
    path = config.output / "work" / "config.yaml"
    write_text(path, yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True)))
    run_snakemake(path, [*options, "--directory", str(config.output), "--quiet", "all"])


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
