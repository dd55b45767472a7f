"""Group superpixels into neurons."""

from steercut import multicut
from steercut.config import MulticutConfig
from steercut.costs.edge_costs import Evidence


def group_superpixels(
    n_nodes: int, local: Evidence, lifted: Evidence | None, config: MulticutConfig
) -> multicut.Solution:
    """Solve the lifted multicut or, without lifted edges or their weight, the plain one."""
    lifted_pairs = lifted_costs = None
    if lifted is not None and config.lifted_weight > 0:
        lifted_pairs, lifted_costs = lifted.pairs, config.lifted_weight * lifted.costs(config.bias)
    return multicut.solve(
        local.pairs,
        local.costs(config.bias),
        lifted_pairs,
        lifted_costs,
        n_nodes=n_nodes,
        exact=config.exact,
        time_limit=config.time_limit_s,
    )
