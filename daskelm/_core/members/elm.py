"""An Extreme Learning Machine (Huang et al. 2006): a random hidden layer, and least-squares output weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from daskelm._core.arrays import SLAB_VALUES, Array, Array1D, Array2D, Record, spans
from daskelm._core.devices import CPU, Device, like, namespace_of, overwriting, product

ACTIVATIONS = ("sigmoid", "rbf", "tanh", "relu")
# ridge="auto" is this multiple of trace(H'WH) / samples.
AUTO_RIDGE = 0.1
# Rounding moves a score by about this over the root of the samples. At a third of it some inputs can be recovered.
SCORE_ROUNDING = 0.3


@dataclass(frozen=True)
class HiddenLayer(Record):
    """g(x @ weights + bias); for "rbf", exp(-bias * |x - weights| ** 2), with a centre in each column."""

    activation: str
    weights: Array2D  # (inputs, nodes) float32
    bias: Array1D  # (nodes,) float32

    def __call__(self, inputs: Array) -> Array:
        """H (samples, nodes), in the precision of ``inputs``. Those that have no weights pass into it as they are."""
        own, links = _split(inputs, len(self.weights))
        return namespace_of(inputs).concat([self.nodes(own), links], axis=1) if links.size else self.nodes(own)

    def nodes(self, inputs: Array, spare: Array | None = None) -> Array:
        xp, weights, bias = namespace_of(inputs), like(self.weights, inputs), like(self.bias, inputs)
        nodes = product(inputs, weights, spare)
        if self.activation == "rbf":
            nodes *= 2
            nodes -= xp.sum(xp.square(inputs), axis=1, keepdims=True)
            nodes -= xp.sum(xp.square(weights), axis=0)
            nodes *= bias
            return overwriting(xp.exp, nodes)
        nodes += bias
        if self.activation == "relu":
            # NumPy's vector loop takes a row of zeros, and not a single one.
            return overwriting(xp.maximum, nodes, xp.zeros_like(bias))
        if self.activation == "tanh":
            return overwriting(xp.tanh, nodes)
        # The logistic function through tanh, which is vectorised and cannot overflow.
        nodes *= 0.5
        nodes = overwriting(xp.tanh, nodes)
        nodes += 1
        nodes *= 0.5
        return nodes

    def gradients(self, inputs: Array, outputs: Array) -> Array:
        """That of each sample's nodes times its row of ``outputs`` (samples, nodes), as (samples, inputs)."""
        nodes = self.nodes(inputs)
        if self.activation == "rbf":
            pulls = 2 * nodes * self.bias * outputs
            return pulls @ self.weights.T - pulls.sum(axis=1, keepdims=True) * inputs
        if self.activation == "relu":
            return (nodes > 0) * outputs @ self.weights.T
        return (1 - nodes**2 if self.activation == "tanh" else nodes * (1 - nodes)) * outputs @ self.weights.T

    def reading(self, inputs: slice) -> HiddenLayer:
        """Return the layer that reads only these inputs, and is driven as hard by them as it was by all."""
        weights = np.zeros_like(self.weights)
        weights[inputs] = self.weights[inputs] * (len(weights) / len(weights[inputs])) ** 0.5
        return replace(self, weights=weights)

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
    output: Array2D  # (nodes, classes)

    def scores(self, inputs: Array) -> Array:
        """(samples, classes); a sample's label is its largest."""
        return self.hidden(inputs) @ like(self.output, inputs)


def scores_side_by_side(members: Sequence[Member], inputs: Array) -> Array:
    """(members, samples, classes), for members of one embedding. Their first layers are one product."""
    layer, n_nodes = side_by_side([member.hidden for member in members]), len(members[0].hidden.bias)
    xp, outputs = namespace_of(inputs), like(np.array([member.output for member in members]), inputs)
    # Once, and not for each slab.
    layer = replace(layer, weights=like(layer.weights, inputs), bias=like(layer.bias, inputs))
    (own, links), (of_nodes, of_links) = _split(inputs, layer.weights.shape[0]), _split(outputs, n_nodes)
    scores, nodes = links @ of_links, None
    for start, stop in spans(inputs.shape[0], max(SLAB_VALUES // 4 // layer.bias.shape[0], 64)):
        # By default Dask's workers hand large arrays back to the system, and new pages cost as much as the product.
        nodes = layer.nodes(own[start:stop, :], None if nodes is None else nodes[: stop - start, :])
        by_member = xp.permute_dims(xp.reshape(nodes, (-1, len(members), n_nodes)), (1, 0, 2))
        scores[:, start:stop, :] += by_member @ of_nodes
    return scores


def _split(array: Array, at: int) -> tuple[Array, Array]:
    """Along the second axis. The standard lets no slice start at an axis's end."""
    return array[:, :at, ...], array[:, at:, ...] if at < array.shape[1] else array[:, :0, ...]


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

    def fetched(self, device: Device) -> LeastSquares:
        return replace(self, system=device.get(self.system))


def needs_float64(ridge: float | str, n_samples: int) -> bool:
    """Whether the ridge is too small to hide the rounding of float32 products, about 1e-7 of H'H's entries."""
    return not isinstance(ridge, str) and ridge < 1e-5 * n_samples


def least_squares(nodes: Array, labels: Array, class_weights: Array) -> LeastSquares:
    """Reduce H (samples, nodes) and the samples' labels."""
    nodes, targets = _weighted(nodes, labels, class_weights)
    xp, (n_samples, n_nodes) = namespace_of(nodes), nodes.shape
    if nodes.dtype == xp.float64:
        return LeastSquares(_r_factor(xp.concat([nodes, targets], axis=1), n_nodes), n_nodes, n_samples, True)
    system = xp.concat([nodes.T @ nodes, nodes.T @ targets], axis=1)
    return LeastSquares(xp.astype(system, xp.float64), n_nodes, n_samples, False)


def merge_least_squares(partials: Sequence[LeastSquares]) -> LeastSquares:
    first = partials[0]
    if first.is_factor:
        system = _r_factor(namespace_of(first.system).concat([partial.system for partial in partials]), first.n_nodes)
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


def rounded(output: Array, problem: LeastSquares) -> Array:
    """Round output weights to the precision that their samples justify.

    Exact ones are so many equations in a few samples' inputs that those can be solved for. The step is a power of two,
    so that it does not follow the sums' last digits.
    """
    left = problem.system[:, : problem.n_nodes]
    trace = np.square(left).sum() if problem.is_factor else np.trace(left)
    step = 2 ** np.round(np.log2(SCORE_ROUNDING * np.sqrt(12 / (trace or 1.0))))
    return np.round(output / step) * step


def reduce_samples(
    hidden: HiddenLayer,
    inputs: Array,
    labels: Array,
    class_weights: Array,
    *,
    device: Device = CPU,
) -> LeastSquares:
    """H is made a slab at a time, which stays in the cache."""
    n_nodes = len(hidden.bias) + inputs.shape[1] - len(hidden.weights)
    if len(inputs) < n_nodes:
        system = np.hstack(_weighted(device.get(hidden(device.put(inputs))).astype(np.float64), labels, class_weights))
        return LeastSquares(system, n_nodes, len(inputs), True)
    slabs = [slice(*rows) for rows in spans(len(inputs), max(2**20 // n_nodes, 4 * n_nodes))]
    partials = (least_squares(hidden(device.put(inputs[slab])), labels[slab], class_weights) for slab in slabs)
    return reduce(lambda *pair: merge_least_squares(pair), partials).fetched(device)


def _r_factor(matrix: Array, n_nodes: int) -> Array:
    """Rows past the nodes' hold only the residual, which the solution does not depend on."""
    xp = namespace_of(matrix)
    # The standard has no way to go without Q.
    factor = xp.linalg.qr(matrix, mode="r") if xp is np else xp.linalg.qr(matrix)[1]
    return factor[: min(n_nodes, factor.shape[0]), :]


def _weighted(nodes: Array, labels: Array, class_weights: Array) -> tuple[Array, Array]:
    targets = np.full((len(labels), len(class_weights)), -1, np.float32)
    targets[np.arange(len(labels)), labels] = 1
    if np.all(class_weights == 1):
        return nodes, like(targets, nodes)
    roots = like(np.sqrt(class_weights)[labels, None], nodes)
    return nodes * roots, like(targets, nodes) * roots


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
