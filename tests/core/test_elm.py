import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_class_weight

from daskelm._core.members import elm

WEIGHTS = np.array([0.5, 1.0, 3.0])
EQUAL = np.ones(3)


def fit_output(layer, inputs, labels, weights, ridge):
    return elm.solve(elm.reduce_samples(layer, inputs, labels, weights), ridge)


def problem(n_samples, n_nodes, dtype, activation="tanh", n_inputs=8):
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(n_samples, n_inputs)) / n_inputs**0.5).astype(dtype)
    labels = np.digitize(inputs[:, 0], [-0.2, 0.2])
    return elm.gaussian_layer(activation, n_inputs, n_nodes, rng), inputs, labels


def targets(labels):
    return 2 * np.eye(3)[labels] - 1


def in_blocks(nodes, labels, weights, cuts):
    blocks = zip(np.split(nodes, cuts), np.split(labels, cuts), strict=True)
    first, second, *rest = [elm.least_squares(*block, weights) for block in blocks]
    return elm.merge_least_squares([elm.merge_least_squares([first, second]), elm.merge_least_squares(rest)])


def sklearn_ridge(nodes, labels, ridge):
    nodes, weights = nodes.astype(np.float64), WEIGHTS[labels]
    alpha = 0.1 * np.trace(nodes.T @ (weights[:, None] * nodes)) / len(nodes) if ridge == "auto" else ridge
    return Ridge(alpha, fit_intercept=False, solver="svd").fit(nodes, targets(labels), weights).coef_.T


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


NODES = {
    "sigmoid": lambda x, w, b: expit(x @ w + b),
    "tanh": lambda x, w, b: np.tanh(x @ w + b),
    "relu": lambda x, w, b: max(x @ w + b, 0),
    "rbf": lambda x, w, b: np.exp(-b * np.sum((x - w) ** 2)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", elm.ACTIVATIONS)
def test_hidden_nodes_follow_their_formulas(activation, dtype):
    layer, inputs, _ = problem(6, 5, dtype, activation)
    expected = [[NODES[activation](x, w, b) for w, b in zip(layer.weights.T, layer.bias, strict=True)] for x in inputs]
    assert layer(inputs).dtype == dtype
    assert_allclose(layer(inputs), expected, atol=1e-5)


@pytest.mark.parametrize("activation", elm.ACTIVATIONS)
def test_huge_inputs_do_not_overflow(activation):
    layer, inputs, _ = problem(6, 5, np.float32, activation)
    assert np.isfinite(layer(inputs * 1e6)).all()


def test_the_papers_layer_is_uniform():
    layer = elm.uniform_layer("sigmoid", 10, 2000, np.random.default_rng(0))
    assert_allclose(np.quantile(layer.weights, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.03)
    assert_allclose(np.quantile(layer.bias, [0, 0.25, 0.5, 1]), [0, 0.25, 0.5, 1], atol=0.03)


def test_radial_nodes_respond_to_thousands_of_features():
    rng = np.random.default_rng(0)
    assert elm.uniform_layer("rbf", 2000, 10, rng)(rng.uniform(-1, 1, (5, 2000))).min() > 0.1


@pytest.mark.parametrize("activation", elm.ACTIVATIONS)
def test_layers_side_by_side_give_each_layers_nodes(activation):
    rng = np.random.default_rng(0)
    layers, inputs = [elm.uniform_layer(activation, 4, n, rng) for n in (3, 1, 5)], rng.normal(size=(7, 4))
    assert_allclose(elm.side_by_side(layers)(inputs), np.hstack([layer(inputs) for layer in layers]), atol=1e-12)


def test_a_layer_in_a_frame_reads_the_frames_coordinates():
    layer, inputs, _ = problem(6, 5, np.float64)
    frame = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 3))).Q.T
    assert_allclose(layer.in_frame(frame)(inputs[:, :3]), layer(inputs[:, :3] @ frame), atol=1e-12)


@pytest.mark.parametrize("shape", [(80, 20), (20, 80), (20, 20)], ids=["primal", "dual", "square"])
@pytest.mark.parametrize(("dtype", "ridge"), [(np.float32, "auto"), (np.float32, 2.0), (np.float64, 1e-6)])
def test_output_weights_are_weighted_ridge_regression(shape, dtype, ridge):
    layer, inputs, labels = problem(*shape, dtype)
    output, expected = (
        fit_output(layer, inputs, labels, WEIGHTS, ridge),
        sklearn_ridge(layer(inputs), labels, ridge),
    )
    assert relative_error(output, expected) < (1e-4 if dtype == np.float32 else 1e-9)
    assert_allclose(elm.Member(0, 0, layer, output).scores(inputs), layer(inputs) @ expected, atol=1e-4)


@pytest.mark.parametrize(("dtype", "ridge"), [(np.float32, "auto"), (np.float32, 2.0), (np.float64, 1e-6)])
def test_blocks_merge_to_the_same_ridge_regression(dtype, ridge):
    layer, inputs, labels = problem(90, 20, dtype)
    output = elm.solve(in_blocks(layer(inputs), labels, WEIGHTS, [1, 8, 50]), ridge)
    assert relative_error(output, sklearn_ridge(layer(inputs), labels, ridge)) < 1e-4


@pytest.mark.parametrize(("dtype", "ridge"), [(np.float32, "auto"), (np.float64, 1e-6)])
def test_samples_beyond_one_slab_all_count(dtype, ridge):
    layer, inputs, labels = problem(17_000, 64, dtype)
    output = fit_output(layer, inputs, labels, WEIGHTS, ridge)
    assert relative_error(output, sklearn_ridge(layer(inputs), labels, ridge)) < 1e-2


@pytest.mark.parametrize("shape", [(80, 20), (20, 80), (20, 20)])
def test_no_ridge_gives_the_pseudo_inverse(shape):
    layer, inputs, labels = problem(*shape, np.float64)
    expected = np.linalg.pinv(layer(inputs)) @ targets(labels)
    assert relative_error(fit_output(layer, inputs, labels, EQUAL, 0.0), expected) < 1e-9


def test_merged_factors_give_the_pseudo_inverse_of_an_ill_conditioned_h():
    rng = np.random.default_rng(0)
    nodes = elm.uniform_layer("sigmoid", 2, 40, rng)(rng.uniform(-1, 1, (300, 2)))
    labels = rng.integers(3, size=300)
    assert 1e9 < np.linalg.cond(nodes) < 1e13
    output = elm.solve(in_blocks(nodes, labels, EQUAL, [7, 30, 200]), 0.0)
    assert relative_error(output, np.linalg.pinv(nodes) @ targets(labels)) < 1e-3


@pytest.mark.parametrize("repeated", ["nodes", "samples"])
def test_a_rank_deficient_h_gets_the_solution_of_least_norm(repeated):
    rng = np.random.default_rng(0)
    nodes = np.tile(rng.random((60, 5)), 3) if repeated == "nodes" else np.tile(rng.random((6, 15)), (10, 1))
    labels = rng.integers(3, size=60)
    output = elm.solve(in_blocks(nodes, labels, EQUAL, [2, 9, 40]), 0.0)
    assert_allclose(output, np.linalg.pinv(nodes, 1e-10) @ targets(labels), atol=1e-9)


@pytest.mark.parametrize(("dtype", "ridge"), [(np.float32, "auto"), (np.float64, 0.0)])
def test_silent_nodes_get_zero_weights(dtype, ridge):
    system = elm.least_squares(np.zeros((9, 4), dtype), np.arange(9) % 3, EQUAL)
    assert_array_equal(elm.solve(system, ridge), np.zeros((4, 3)))


def test_float32_is_used_only_where_the_ridge_hides_its_rounding():
    layer, inputs, labels = problem(500, 60, np.float32, "sigmoid", n_inputs=3)
    assert elm.needs_float64(0.0, 500)
    assert not elm.needs_float64("auto", 500)
    least = next(ridge for ridge in np.logspace(-8, 2, 41) if not elm.needs_float64(ridge, 500))
    nodes = layer(inputs.astype(np.float64))
    output = fit_output(layer, inputs, labels, WEIGHTS, least)
    assert relative_error(nodes @ output, nodes @ sklearn_ridge(nodes, labels, least)) < 1e-2


def test_class_weights_give_each_class_its_importance():
    drawn = np.array([50, 7, 3])
    balanced = compute_class_weight("balanced", classes=np.arange(3), y=np.repeat(np.arange(3), drawn))
    assert_allclose(elm.class_weights(np.full(3, 1 / 3), drawn), balanced)
    assert_array_equal(elm.class_weights(drawn / 60, drawn), EQUAL)
