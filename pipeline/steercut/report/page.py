"""Fill the report's template."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from steercut.data.isbi2012 import PUBLISHED, Entry
from steercut.model import Model
from steercut.multicut import Solution
from steercut.parallel import thread_map
from steercut.report import pictures

# These bound the page at some 25 MB a volume.
MOST_SECTIONS = 32
LARGEST_VIEW_PX = 1024


@dataclass(frozen=True, kw_only=True)
class VolumeResult:
    name: str
    first_section: int
    raw: np.ndarray
    membranes: np.ndarray
    superpixels: np.ndarray
    solution: Solution
    is_membrane: np.ndarray | None
    scores: dict[str, Any] | None


def render_report(model: Model, volumes: Iterable[VolumeResult], threads: int | None = None) -> str:
    network = model.header.network
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report.html").render(
        header=model.header,
        volumes=[_describe(volume, threads) for volume in volumes],
        curves={
            "Training loss": pictures.curve(network.epochs, "loss"),
            "Validation V_Rand, network alone": pictures.curve(network.epochs, "v_rand"),
        },
        kept=max(reversed(network.epochs), key=lambda epoch: epoch.v_rand),
        filters=pictures.learned_filters(model.arrays["input_filters"]),
        split_rgb=pictures.SPLIT_RGB,
        merge_rgb=pictures.MERGE_RGB,
    )


def _describe(volume: VolumeResult, threads: int | None) -> dict[str, Any]:
    depth, scores = len(volume.raw), volume.scores
    shown = np.linspace(0, depth - 1, min(depth, MOST_SECTIONS)).round().astype(int).tolist()

    def section(z: int) -> dict[str, Any]:
        view = z, slice(LARGEST_VIEW_PX), slice(LARGEST_VIEW_PX)
        is_membrane = None if volume.is_membrane is None else volume.is_membrane[view]
        images = volume.raw[view], volume.membranes[view], volume.superpixels[view]
        caption = f"Section {volume.first_section + z}"
        if scores:
            caption += (
                f": V_Rand {scores['rand']['sections'][z]:.4f}, V_Info {scores['info']['sections'][z]:.4f}"
            )
        return {
            "caption": caption,
            "layers": pictures.section_layers(*images, volume.solution.labels, is_membrane),
        }

    leaderboard = list(PUBLISHED) if scores and "place" in scores else []
    if scores and leaderboard:
        leaderboard.insert(scores["place"] - 1, Entry("This run", scores["v_rand"], scores["v_info"]))
    return {
        "name": volume.name,
        "shape": volume.raw.shape,
        "view_shape": (len(shown), *np.minimum(volume.raw.shape[1:], LARGEST_VIEW_PX).tolist()),
        "superpixels": len(volume.solution.labels),
        "neurons": int(volume.solution.labels.max()) + 1,
        "solution": volume.solution,
        "scores": scores,
        "leaderboard": leaderboard,
        "sections": thread_map(section, shown, threads),
    }
