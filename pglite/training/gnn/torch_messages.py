"""F for each kind of layer that has weights, in PyTorch. docs/reference/gnn.md gives the formulas."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from pglite.training.gnn.blocks import MessageBlock
from pglite.training.gnn.options import ATTENTION_HEADS
from pglite.training.gnn.recipe import GnnRecipe

# A weight has a shape, and starts uniform within a limit.
Shapes: TypeAlias = dict[str, tuple[tuple[int, ...], float]]

_ATTENTION_SLOPE = 0.2
_PROJECTIONS = ("query", "key", "value")


class _Edges(NamedTuple):
    """One relation's part of a block. Its factors are columns."""

    name: str
    n_targets: int
    sources: Tensor
    targets: Tensor
    mean_scales: Tensor
    sum_scales: Tensor
    target_norms: Tensor

    def add_up(self, messages: Tensor) -> Tensor:
        """The sum of each target's messages."""
        return messages.new_zeros((self.n_targets, *messages.shape[1:])).index_add(0, self.targets, messages)

    def largest(self, messages: Tensor) -> Tensor:
        """The largest of each target's messages in each column, or zero if it has none."""
        places = self.targets[:, None].expand_as(messages)
        zeros = messages.new_zeros((self.n_targets, messages.shape[1]))
        return zeros.scatter_reduce(0, places, messages, "amax", include_self=False)

    def softmax(self, scores: Tensor) -> Tensor:
        """The softmax of each column over each target's edges."""
        powers = (scores - self.largest(scores.detach()).index_select(0, self.targets)).exp()
        return powers / self.add_up(powers).index_select(0, self.targets)


def weight_shapes(recipe: GnnRecipe, dim: int) -> Shapes:
    """The weights of one layer."""
    shapes: Shapes = {}
    if recipe.layer == "transformer":
        for name in _PROJECTIONS:
            shapes |= _affine_shapes(name, dim, dim, 0.1 / math.sqrt(dim))
    for number in range(len(recipe.relations)):
        name = f"relation-{number}"
        if recipe.layer != "transformer":
            n_inputs = dim if recipe.layer == "gin" else 2 * dim
            shapes |= _affine_shapes(f"{name}/output", n_inputs, dim, math.sqrt(6 / (n_inputs + dim)))
        elif recipe.degree_norm:
            shapes[f"{name}/gate"] = ((ATTENTION_HEADS,), 0)
        if recipe.layer == "gat":
            shapes |= _affine_shapes(f"{name}/message", dim, dim, math.sqrt(3 / dim))
            shapes[f"{name}/attention"] = ((2, dim), math.sqrt(6 / (1 + dim)))
    return shapes


def summed(recipe: GnnRecipe, weights: Mapping[str, Tensor], hidden: Tensor, block: MessageBlock) -> Tensor:
    """The sum of F over the relations, for each of the block's targets."""
    layer = _Layer(recipe, weights, hidden, block)
    return sum(getattr(layer, recipe.layer)(), torch.zeros_like(layer.own))


class _Layer:
    """Each kind of layer is a method of its name, which yields F for one relation after another."""

    def __init__(self, recipe: GnnRecipe, weights: Mapping[str, Tensor], hidden: Tensor, block: MessageBlock) -> None:
        self.own = hidden[: block.n_targets]
        self._hidden = hidden
        self._weights = weights
        self._degree_norm = recipe.degree_norm
        self._source_norms = torch.from_numpy(block.source_norms)[:, None]
        self._relations = [_edges_of(block, number) for number in range(len(block.relations))]
        self._activate = _activation(recipe.activation)

    def sage_mean(self) -> Iterator[Tensor]:
        for edges in self._relations:
            means = edges.add_up(self._hidden.index_select(0, edges.sources) * edges.mean_scales)
            yield functional.normalize(self._output(edges, self.own, means))

    def sage_max(self) -> Iterator[Tensor]:
        for edges in self._relations:
            maxima = edges.largest(self._hidden.index_select(0, edges.sources))
            yield functional.normalize(self._output(edges, self.own, maxima))

    def gin(self) -> Iterator[Tensor]:
        for edges in self._relations:
            sums = edges.add_up(self._hidden.index_select(0, edges.sources) * edges.sum_scales)
            yield self.own + self._output(edges, self.own + sums)

    def gat(self) -> Iterator[Tensor]:
        normed = self._hidden * self._source_norms
        for edges in self._relations:
            of_source, of_target = self._weights[f"{edges.name}/attention"]
            messages = self._affine(f"{edges.name}/message", normed.index_select(0, edges.sources))
            target_scores = self._affine(f"{edges.name}/message", normed[: edges.n_targets]) @ of_target
            scores = messages @ of_source + target_scores.index_select(0, edges.targets)
            shares = edges.softmax(functional.leaky_relu(scores, _ATTENTION_SLOPE)[:, None])
            attended = edges.target_norms * self._activate(edges.add_up(shares * messages))
            yield self._output(edges, self.own, attended)

    def transformer(self) -> Iterator[Tensor]:
        normed = self._hidden * self._source_norms
        queries = self._heads("query", normed[: len(self.own)])
        keys = self._heads("key", normed)
        values = self._heads("value", self._hidden)
        for edges in self._relations:
            scores = (queries.index_select(0, edges.targets) * keys.index_select(0, edges.sources)).sum(dim=2)
            shares = edges.softmax(scores)
            if self._degree_norm:
                gates = self._weights[f"{edges.name}/gate"].sigmoid()
                shares = gates * shares + (1 - gates) * edges.sum_scales
            yield edges.add_up(shares[:, :, None] * values.index_select(0, edges.sources)).flatten(1)

    def _heads(self, name: str, rows: Tensor) -> Tensor:
        return (rows + self._affine(name, rows)).unflatten(1, (ATTENTION_HEADS, -1))

    def _output(self, edges: _Edges, *parts: Tensor) -> Tensor:
        return self._activate(self._affine(f"{edges.name}/output", torch.cat(parts, dim=1)))

    def _affine(self, name: str, rows: Tensor) -> Tensor:
        return functional.linear(rows, self._weights[f"{name}/weight"], self._weights[f"{name}/bias"])


def _affine_shapes(name: str, n_inputs: int, n_outputs: int, limit: float) -> Shapes:
    return {f"{name}/weight": ((n_outputs, n_inputs), limit), f"{name}/bias": ((n_outputs,), 0)}


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    activate: Callable[[Tensor], Tensor] = torch.nn.Identity() if name == "none" else getattr(functional, name)
    return activate


def _edges_of(block: MessageBlock, number: int) -> _Edges:
    edges = block.relations[number]
    return _Edges(
        name=f"relation-{number}",
        n_targets=block.n_targets,
        sources=torch.from_numpy(block.sources[edges]).long(),
        targets=torch.from_numpy(block.targets[edges]).long(),
        mean_scales=torch.from_numpy(block.mean_scales[edges])[:, None],
        sum_scales=torch.from_numpy(block.sum_scales[edges])[:, None],
        target_norms=torch.from_numpy(block.target_norms[number])[:, None],
    )
