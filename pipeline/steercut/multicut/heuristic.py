import numpy as np
from bioimage_cpp import graph as G


def search(problem, deadline, start=None):
    if problem.n_local == 0:
        return np.arange(problem.n_nodes)
    n = problem.n_local
    c = problem.costs / problem.cost_scale
    g = G.UndirectedGraph.from_edges(problem.n_nodes, problem.edges[:n].astype(np.uint64))
    if problem.is_lifted:
        L = G.lifted_multicut
        o = L.LiftedMulticutObjective(
            g, c[:n], lifted_uvs=problem.edges[n:].astype(np.uint64), lifted_costs=c[n:], initial_labels=start
        )
        if start is None:
            L.LiftedGreedyAdditiveMulticut().optimize(o)
        l = L.LiftedKernighanLinMulticut().optimize(o)
    else:
        M = G.multicut
        o = M.MulticutObjective(g, c, initial_labels=start)
        if start is None:
            M.GreedyAdditiveMulticut().optimize(o)
        l = M.KernighanLinMulticut().optimize(o)
    return problem.components(~problem.is_cut(l))
