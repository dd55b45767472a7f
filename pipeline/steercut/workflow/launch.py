"""Start Snakemake on the rules that this package carries."""

import hashlib
import logging
from collections.abc import Sequence
from itertools import pairwise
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

    # As a workflow profile, the Slurm profile replaces the default one, which is for one machine.
    options = list(options)
    for i, pair in enumerate(pairwise(options)):
        if pair == ("--profile", "slurm") and not Path("slurm").is_dir():
            options[i : i + 2] = "--workflow-profile", str(CONFIGS / "slurm")
    main(["--configfile", str(config.absolute()), "--snakefile", str(SNAKEFILE), *options])


def run_settings(values: dict[str, Any], options: Sequence[str]) -> None:
    """Check `values`, write them as a config into their output folder, and run that quietly."""
    from steercut.workflow import preflight

    plan = preflight.planned(values, "the command line")
    preflight.check_content(plan, keeps_changed=True)
    preflight.make_folder(plan)
    text = yaml.safe_dump(plan.config.model_dump(mode="json", exclude_unset=True))
    # Cluster jobs read it again, so a second command must not replace it.
    path = plan.work / "configs" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.yaml"
    if not path.exists():
        write_text(path, text)
    # Snakemake's quiet mode hides its errors too.
    errors = logging.StreamHandler()
    errors.setLevel(logging.ERROR)
    logging.getLogger("snakemake").addHandler(errors)
    run_snakemake(path, [*options, "--directory", str(plan.config.output), "--quiet", "all"])
