"""An Extreme Learning Machine (Huang et al. 2006): a random hidden layer, and least-squares output weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from daskelm._core.arrays import SLAB_VALUES, Array, Record, spans

ACTIVATIONS = ("sigmoid", "rbf", "tanh", "relu")
# ridge="auto" is this multiple of trace(H'WH) / samples.
AUTO_RIDGE = 0.1


@dataclass(frozen=True)
class HiddenLayer(Record):
    """g(x @ weights + bias); for "rbf", exp(-bias * |x - weights| ** 2), with a centre in each column."""

    activation: str
    weights: Array  # (inputs, nodes) float32
    bias: Array  # (nodes,) float32

    def __call__(self, inputs: Array) -> Array:
        """H (samples, nodes), in the precision of ``inputs``. Those that have no weights pass into it as they are."""
        own, links = np.hsplit(inputs, [len(self.weights)])
        return np.hstack([self.nodes(own), links]) if links.size else self.nodes(own)

    def nodes(self, inputs: Array) -> Array:
        weights = self.weights.astype(inputs.dtype, copy=False)
        nodes = inputs @ weights
        if self.activation == "rbf":
            nodes *= 2
            nodes -= np.square(inputs).sum(axis=1, keepdims=True)
            nodes -= np.square(weights).sum(axis=0)
            nodes *= self.bias
            return np.exp(nodes, out=nodes)
        nodes += self.bias
        if self.activation == "relu":
            return np.maximum(nodes, 0, out=nodes)
        if self.activation == "tanh":
            return np.tanh(nodes, out=nodes)
        # The logistic function through tanh, which is vectorised and cannot overflow.
        nodes *= 0.5
        np.tanh(nodes, out=nodes)
        nodes += 1
        nodes *= 0.5
        return nodes

    def mean_gradient(self, inputs: Array, output: Array) -> Array:
        """The gradient (inputs,) of H @ output, averaged over the samples."""
        nodes = self.nodes(inputs)
        if self.activation == "rbf":
            pulls = 2 * nodes * self.bias * output
            return self.weights @ pulls.mean(axis=0) - pulls.sum(axis=1) @ inputs / len(inputs)
        slopes = {"relu": nodes > 0, "tanh": 1 - nodes**2, "sigmoid": nodes * (1 - nodes)}[self.activation]
        return self.weights @ (slopes.mean(axis=0) * output)

    def in_frame(self, frame: Array) -> HiddenLayer:
        """The layer for inputs whose axes are the rows of ``frame`` (dimensions, inputs)."""
        weights = frame @ self.weights
        # Centres, unlike directions, must lie among the samples, whose norm is about 1.
        return replace(self, weights=weights / len(frame) ** 0.5 if self.activation == "rbf" else weights)


def uniform_layer(activation: str, n_inputs: int, n_nodes: int, rng: np.random.Generator) -> HiddenLayer:
    """The papers' layer, for features in [-1, 1]."""
    weights = 2 * rng.random((n_inputs, n_nodes), np.float32) - 1
    bias = rng.random(n_nodes, np.float32)
    # Squared distances grow with the number of features, and unscaled widths would silence every node.
    return HiddenLayer(activation, weights, bias / n_inputs if activation == "rbf" else bias)


def gaussian_layer(activation: str, n_inputs: int, n_nodes: int, rng: np.random.Generator) -> HiddenLayer:
    """The default layer, for an embedding of mean squared norm 1."""
    weights = rng.standard_normal((n_inputs, n_nodes), np.float32)
    if activation == "rbf":
        return HiddenLayer(activation, weights, rng.random(n_nodes, np.float32))
    return HiddenLayer(
        activation, weights, rng.standard_normal(n_nodes, np.float32) / (4 if activation == "relu" else 2)
    )


def side_by_side(layers: Sequence[HiddenLayer]) -> HiddenLayer:
    """One wide layer, whose single product is faster than the layers' separate ones."""
    return HiddenLayer(
        layers[0].activation,
        np.hstack([layer.weights for layer in layers]),
        np.hstack([layer.bias for layer in layers]),
    )


@dataclass(frozen=True)
class Member(Record):
    number: int
    embedding: int  # which of the ensemble's embeddings it reads
    hidden: HiddenLayer
    output: Array  # (nodes, classes)

    def scores(self, inputs: Array) -> Array:
        """(samples, classes); a sample's label is its largest."""
        return self.hidden(inputs) @ self.output.astype(inputs.dtype, copy=False)


def scores_side_by_side(members: Sequence[Member], inputs: Array) -> Array:
    """(members, samples, classes), for members of one embedding. Their first layers are one product."""
    layer, n_nodes = side_by_side([member.hidden for member in members]), len(members[0].hidden.bias)
    outputs = np.array([member.output for member in members], inputs.dtype)
    own, links = np.hsplit(inputs, [len(layer.weights)])
    scores = links @ outputs[:, n_nodes:]
    for rows in (slice(*rows) for rows in spans(len(inputs), max(SLAB_VALUES // len(layer.bias), 64))):
        nodes = layer.nodes(own[rows])
        scores[:, rows] += nodes.reshape(len(nodes), len(members), n_nodes).swapaxes(0, 1) @ outputs[:, :n_nodes]
    return scores


@dataclass(frozen=True)
class LeastSquares(Record):
    """All that the output weights need to know of some samples. W holds the sample weights.

    In float32 ``system`` is [H'WH | H'WT]. That squares the condition number, which only a ridge makes harmless,
    so in float64 it is the R factor of sqrt(W) [H | T] instead. Fewer samples than nodes are their own factor.
    """

    system: Array  # (nodes, nodes + classes) float64; fewer rows where an R factor has seen few samples
    n_nodes: int
    n_samples: int
    is_factor: bool


def needs_float64(ridge: float | str, n_samples: int) -> bool:
    """Whether the ridge is too small to hide the rounding of float32 products, about 1e-7 of H'H's entries."""
    return not isinstance(ridge, str) and ridge < 1e-5 * n_samples


def least_squares(nodes: Array, labels: Array, class_weights: Array) -> LeastSquares:
    """Reduce H (samples, nodes) and the samples' labels."""
    nodes, targets = _weighted(nodes, labels, class_weights)
    n_samples, n_nodes = nodes.shape
    if nodes.dtype == np.float64:
        return LeastSquares(_r_factor(np.hstack([nodes, targets]), n_nodes), n_nodes, n_samples, True)
    return LeastSquares(np.hstack([nodes.T @ nodes, nodes.T @ targets], dtype=np.float64), n_nodes, n_samples, False)


def merge_least_squares(partials: Sequence[LeastSquares]) -> LeastSquares:
    first = partials[0]
    if first.is_factor:
        system = _r_factor(np.vstack([partial.system for partial in partials]), first.n_nodes)
    else:
        system = sum((partial.system for partial in partials[1:]), first.system)
    return replace(first, system=system, n_samples=sum(partial.n_samples for partial in partials))


def solve(problem: LeastSquares, ridge: float | str) -> Array:
    """The output weights that minimise |sqrt(W) (H beta - T)| ** 2 + ridge |beta| ** 2, of least norm for no ridge."""
    left, right = problem.system[:, : problem.n_nodes], problem.system[:, problem.n_nodes :]
    if not problem.is_factor:
        return _solve_ridge(left, right, ridge, problem.n_samples)
    if not needs_float64(ridge, problem.n_samples) and len(left) < problem.n_nodes:
        return left.T @ _solve_ridge(left @ left.T, right, ridge, problem.n_samples)
    u, singular, vt = np.linalg.svd(left, full_matrices=False)
    # The usual rank tolerance, which is also that of the pinv in the papers' MATLAB.
    rank = np.count_nonzero(singular > singular[0] * max(problem.n_samples, problem.n_nodes) * np.finfo(float).eps)
    shrunk = singular[:rank] / (singular[:rank] ** 2 + _penalty(ridge, np.sum(singular**2), problem.n_samples))
    return vt[:rank].T @ (shrunk[:, None] * (u[:, :rank].T @ right))


def reduce_samples(
    hidden: HiddenLayer, inputs: Array, labels: Array, class_weights: Array, *, is_all: bool = True
) -> LeastSquares:
    """H is made a slab at a time, which stays in the cache. ``is_all`` says that no other samples will be merged in."""
    n_nodes = len(hidden.bias) + inputs.shape[1] - len(hidden.weights)
    if is_all and len(inputs) < n_nodes:
        system = np.hstack(_weighted(hidden(inputs).astype(np.float64), labels, class_weights))
        return LeastSquares(system, n_nodes, len(inputs), True)
    slabs = [slice(*rows) for rows in spans(len(inputs), max(2**20 // n_nodes, 4 * n_nodes))]
    partials = (least_squares(hidden(inputs[slab]), labels[slab], class_weights) for slab in slabs)
    return reduce(lambda *pair: merge_least_squares(pair), partials)


def _r_factor(matrix: Array, n_nodes: int) -> Array:
    """Rows past the nodes' hold only the residual, which the solution does not depend on."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))[:n_nodes]


def _weighted(nodes: Array, labels: Array, class_weights: Array) -> tuple[Array, Array]:
    targets = np.full((len(labels), len(class_weights)), -1, nodes.dtype)
    targets[np.arange(len(labels)), labels] = 1
    if np.all(class_weights == 1):
        return nodes, targets
    roots = np.sqrt(class_weights).astype(nodes.dtype)[labels, None]
    return nodes * roots, targets * roots


def _solve_ridge(gram: Array, right: Array, ridge: float | str, n_samples: int) -> Array:
    # NumPy's solver releases the GIL, which SciPy's Cholesky does not.
    return np.linalg.solve(gram + _penalty(ridge, np.trace(gram), n_samples) * np.eye(len(gram)), right)


def _penalty(ridge: float | str, trace: float, n_samples: int) -> float:
    return (AUTO_RIDGE * trace / n_samples or 1.0) if isinstance(ridge, str) else ridge


def class_weights(importance: Array, drawn: Array) -> Array:
    """Per-sample weights by class, such that each class's ``drawn`` samples carry its ``importance``.

    An importance is a share of the whole weight, and the whole weight is the number of samples.
    """
    return np.round(importance * drawn.sum() / np.maximum(drawn, 1), 12)
