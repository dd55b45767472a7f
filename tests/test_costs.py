import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from sklearn.ensemble import RandomForestClassifier

from conftest import VOXEL_SIZE
from steercut import InputError, score
from steercut.config import ForestConfig, MulticutConfig, WatershedConfig
from steercut.costs import lifted, truth
from steercut.costs.edge_costs import fit_forests, judge_lifted_edges, judge_local_edges
from steercut.costs.forest import fit_forest
from steercut.data.phantom import make_phantom
from steercut.export import draw_boundaries, paint_neurons
from steercut.features import describe_edges
from steercut.neurons import group_superpixels
from steercut.superpixels import oversegment

SMALL = ForestConfig(trees=30, z_trees=10, lifted_trees=10)


def blurred_membranes(labels):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 0.5, labels.shape), (0, 1.5, 1.5))
    return np.float32(ndimage.gaussian_filter((labels == 0) * 1.0, (0, 1, 1)) + noise).clip(0, 1)


def describe(raw, membranes):
    ids = oversegment(membranes, VOXEL_SIZE, WatershedConfig())
    return describe_edges(ids, membranes, raw, VOXEL_SIZE), ids


@pytest.fixture(scope="module")
def forests():
    raw, labels = make_phantom(4, 192, seed=9)
    return fit_forests(
        *describe(raw, blurred_membranes(labels)), truth.regions_of(labels == 0), SMALL, seed=0
    )


def test_the_forest_predicts_what_scikit_learn_does():
    random = np.random.default_rng(0)
    features, new = random.normal(size=(2, 5000, 4)).astype(np.float32)
    is_cut = features[:, 0] * features[:, 1] + random.normal(size=5000) > 0
    forest, unseen = fit_forest(features[:300], is_cut[:300], trees=40, seed=3)
    peer = RandomForestClassifier(40, random_state=3, oob_score=True).fit(features[:300], is_cut[:300])
    np.testing.assert_allclose(forest.predict(new), peer.predict_proba(new)[:, 1])
    np.testing.assert_allclose(unseen, peer.oob_decision_function_[:, 1])
    assert forest.is_sound()
    assert not forest._replace(children=forest.children + 1).is_sound()
    with pytest.raises(ValueError, match="more than the 2 features"):
        forest.predict(new[:, :2])


@pytest.mark.parametrize("distance", [2, 3, 4])
def test_lifted_edges_are_the_pairs_within_the_distance(phantom, distance):
    table, _ = describe(phantom[0], blurred_membranes(phantom[1]))
    costs = np.random.default_rng(0).normal(size=len(table.edges))
    pairs, features = lifted.lifted_features(table, costs, distance, 2)
    hops = np.triu(
        shortest_path(coo_array((np.ones(len(costs)), table.edges.T), (table.n_nodes,) * 2), directed=False)
    )
    assert sorted(pairs.tolist()) == np.argwhere((hops >= 2) & (hops <= distance)).tolist()
    np.testing.assert_array_equal(features[:, lifted.HOPS], hops[*pairs.T])

    matrix = np.full(hops.shape, -np.inf)
    matrix[*table.edges.T] = matrix[*table.edges.T[::-1]] = costs
    near = features[:, lifted.HOPS] == 2
    widest = np.minimum(matrix[pairs[near, 0]], matrix[pairs[near, 1]]).max(axis=1)
    np.testing.assert_allclose(features[near, lifted.WIDEST], widest, rtol=1e-6)


def test_pairs_are_labelled_by_region_and_sections_linked_by_overlap():
    regions = np.array([[[1, 1, 1, 1, 2, 2, 2, 2]], [[3, 3, 3, 3, 3, 4, 4, 4]]])
    superpixels = np.array([[[0, 1, 1, 2, 2, 3, 3, 3]], [[4, 4, 4, 4, 4, 5, 5, 5]]])
    shares = truth.region_shares(superpixels, regions)
    is_cut, is_clear = truth.label_pairs(shares, np.array([[0, 1], [1, 3], [1, 2]]))
    assert (is_cut[:2].tolist(), is_clear.tolist()) == ([False, True], [True, True, False])
    is_cut, is_clear = truth.label_z_edges(shares, regions, np.array([[1, 4], [3, 4], [3, 5]]))
    assert (is_cut.tolist(), is_clear.all()) == ([False, True, False], True)


def test_edges_of_one_class_are_refused_with_counts(phantom):
    table, ids = describe(phantom[0], blurred_membranes(phantom[1]))
    with pytest.raises(InputError, match=r"0 edges to cut and \d+ to join"):
        fit_forests(table, ids, np.ones_like(ids), SMALL, seed=0)


def test_the_multicut_repairs_superpixels_and_obeys_its_settings(phantom, forests):
    table, ids = describe(phantom[0], blurred_membranes(phantom[1]))
    local = judge_local_edges(table, forests)
    evidence = table.n_nodes, local, judge_lifted_edges(table, local, forests)

    def solved(**settings):
        return group_superpixels(*evidence, MulticutConfig(**settings))

    after = score(phantom[1], draw_boundaries(paint_neurons(ids, solved().labels))).v_rand
    assert after > 0.995 > score(phantom[1], draw_boundaries(ids)).v_rand
    assert solved(bias=0.01).labels.max() < solved().labels.max() < solved(bias=0.99).labels.max()
    plain = solved(lifted_weight=0, exact=True)
    assert plain.lower_bound == plain.energy != solved().energy


def test_inner_edges_of_a_crop_cost_what_they_do_in_the_whole(phantom, forests):
    raw, membranes = phantom[0], blurred_membranes(phantom[1])
    whole, _ = describe(raw, membranes)
    crop, _ = describe(raw[:4], membranes[:4])

    def inner_costs(table):
        local = judge_local_edges(table, forests)
        both = local, judge_lifted_edges(table, local, forests)
        return np.concatenate([e.costs()[table.sections[e.pairs].max(axis=1) < 3] for e in both])

    np.testing.assert_allclose(inner_costs(crop), inner_costs(whole))
