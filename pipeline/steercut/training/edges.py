"""Complete a model: fit its forests to the membranes of sections that its network never saw."""

from collections.abc import Sequence

import numpy as np

from steercut.config import Recipe, is_serial
from steercut.costs.edge_costs import fit_forests
from steercut.costs.truth import Example
from steercut.features import describe_edges
from steercut.graph import region_graph
from steercut.model import Model
from steercut.superpixels import oversegment
from steercut.tissue import Tissue
from steercut.training.targets import Labelled


def example_of(truth: Labelled, membranes: np.ndarray, recipe: Recipe, threads: int | None = None) -> Example:
    size, tissue = truth.voxel_size_nm, Tissue.in_memory(truth.raw)
    per_section = is_serial(size, truth.raw.shape)
    superpixels = oversegment(membranes, size, recipe.watershed, per_section=per_section, threads=threads)
    graph = region_graph(superpixels, (membranes, tissue.image()), threads=threads)
    return Example.of(describe_edges(graph, size, per_section=per_section), superpixels, truth)


def with_fitted_forests(
    model: Model,
    stacks: Sequence[Labelled],
    membranes: Sequence[np.ndarray],
    recipe: Recipe,
    threads: int | None,
) -> Model:
    """The first usable stack decides the kind of superpixels. 3D ones can be labelled by 3D ids alone."""
    examples = [example_of(*pair, recipe, threads) for pair in zip(stacks, membranes, strict=True)]
    examples = [example for example in examples if example.table.per_section or example.is_linked]
    alike = [example for example in examples if example.table.per_section == examples[0].table.per_section]
    if not alike:
        return model
    return model.with_forests(
        fit_forests(alike, recipe.forests, seed=recipe.seed, threads=threads), recipe.watershed
    )
