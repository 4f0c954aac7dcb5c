"""What a model can tell of any node from its features alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pglite._support.arrays import Floats, Rows
from pglite.errors import quoted
from pglite.graph.slots import FloatSlot, Slot
from pglite.tables.sparse_table import SparseTable
from pglite.training.slot_pooling import TrainedSlots
from pglite.training.tables import Table
from pglite.vectors.features.basis import (
    ColumnScales,
    FeatureBasis,
    join_scales,
    scales_of_floats,
    scales_of_slots,
    soften,
)
from pglite.vectors.features.extremes import are_fillers
from pglite.vectors.features.linear import principal_axes, scale_to_unit
from pglite.vectors.features.sampling import NodeSampler
from pglite.vectors.recipe import Recipe


class SlotSource(NamedTuple):
    """A slot of a graph, and the trained table for its values."""

    name: str
    slot: Slot
    table: Table | SparseTable
    dictionary: pa.Array | None  # It spells the table's keys, if they stand for strings.


@dataclass(frozen=True)
class NodeFeatures:
    """The features of a graph, which may be another than the one that was trained on.

    Float features and factored slots make up a node's feature vector. Trained slots make up its slot part.
    """

    dim: int
    widths: Mapping[str, int]  # These are the model's float features.
    floats: Mapping[str, FloatSlot]  # These are those of them that the graph has.
    factored: TrainedSlots | None  # It is None if the model has no such slots, and so is the next.
    trained: TrainedSlots | None
    basis: FeatureBasis | None = None
    n_fillers: Mapping[str, int] = field(default_factory=dict)  # These many rows were taken out of `floats`.

    @property
    def n_unknown(self) -> dict[str, int]:
        """For each slot, the number of values that the model has no row for."""
        return {
            name: count for slots in (self.factored, self.trained) if slots for name, count in slots.n_unknown.items()
        }

    @property
    def width(self) -> int:
        """The number of columns from which feature vectors are made."""
        return sum(self.widths.values()) + (0 if self.factored is None else self.dim)

    @property
    def input_widths(self) -> list[int]:
        """The widths of the blocks of `inputs`."""
        widths = [] if self.basis is None else [self.basis.axes.shape[1]]
        return widths if self.trained is None else [*widths, self.dim]

    def have_vectors(self, nodes: Rows) -> NDArray[np.bool_]:
        has_vector = np.zeros(len(nodes), np.bool_)
        for slot in self.floats.values():
            has_vector |= slot.lengths(nodes) > 0
        if self.factored is not None:
            has_vector |= self.factored.count(nodes) > 0
        return has_vector

    def have_inputs(self, nodes: Rows) -> NDArray[np.bool_]:
        has_input = np.zeros(len(nodes), np.bool_) if self.basis is None else self.have_vectors(nodes)
        if self.trained is not None:
            has_input |= self.trained.count(nodes) > 0
        return has_input

    def vectors(self, nodes: Rows) -> Floats:
        """Each node's feature vector, before it is softened. It is zeros for a node that has none."""
        assert self.basis is not None
        return self.basis.project(self._columns(nodes))

    def vectors_and_weights(self, nodes: Rows) -> tuple[Floats, Floats]:
        """Each node's feature vector, and its say in other nodes' vectors, which is small for a damaged row."""
        assert self.basis is not None
        columns = self._columns(nodes)
        weights = self.basis.scales.weights(columns)
        return self.basis.project(columns), weights

    def inputs(self, nodes: Rows) -> Floats:
        """What a slot map takes: the feature vector and the slot part, side by side, as far as the model has them."""
        blocks = []
        if self.basis is not None:
            blocks.append(soften(self.vectors(nodes)))
        if self.trained is not None:
            blocks.append(self.trained.parts(nodes)[0])
        return np.hstack(blocks)

    def with_basis(self, sampler: NodeSampler, nodes: Rows) -> "NodeFeatures":
        """The same features, with a basis that is fitted to all the graph's `nodes`, if any of them has features."""
        if not self.have_vectors(nodes).any():
            return self
        scales = []
        for name in self.widths:
            slot = self.floats[name]
            scales.append(scales_of_floats(slot.matrix(sampler.take(slot.lengths(nodes) > 0, 2 * slot.width))))
        if self.factored is not None:
            has_slots = self.factored.count(nodes) > 0
            sample = sampler.take(has_slots) if has_slots.any() else nodes[:1]
            scales.append(scales_of_slots(np.nan_to_num(self._slot_columns(sample))))
        joined = join_scales(scales)
        kept = self.without_fillers(joined)
        has_vector = kept.have_vectors(nodes)
        if not has_vector.any():
            return self
        columns = kept._columns(sampler.take(has_vector, self.width))
        weights = joined.weights(columns)
        # Damaged rows are drawn in, since each of them could otherwise take up an axis.
        rows = joined.apply(columns)
        rows *= np.sqrt(weights)[:, None]
        axes = principal_axes(rows, self.dim)
        return replace(kept, basis=FeatureBasis(joined, axes)) if axes.size else self

    def without_fillers(self, scales: ColumnScales) -> "NodeFeatures":
        """The same features, except that a node lacks a float feature in which it has only a filler."""
        floats = {}
        start = 0
        for name, width in self.widths.items():
            columns = slice(start, start + width)
            if name in self.floats:
                marks_of = partial(are_fillers, low=scales.low[columns], high=scales.high[columns])
                floats[name] = self.floats[name].without(marks_of)
            start += width
        n_fillers = {name: len(self.floats[name].values) - len(slot.values) for name, slot in floats.items()}
        return replace(self, floats=floats, n_fillers=n_fillers)

    def filler_warnings(self) -> list[str]:
        return [
            f"rows of the float feature {quoted(name)} that repeat one unusual number, and count as missing: {count:,}"
            for name, count in self.n_fillers.items()
            if count
        ]

    def _columns(self, nodes: Rows) -> Floats:
        """All features side by side, with NaN where a node lacks one."""
        blocks = []
        for name, width in self.widths.items():
            slot = self.floats.get(name)
            blocks.append(np.full((len(nodes), width), np.nan, np.float32) if slot is None else slot.matrix(nodes))
        if self.factored is not None:
            blocks.append(self._slot_columns(nodes))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _slot_columns(self, nodes: Rows) -> Floats:
        assert self.factored is not None
        parts, has_slots = self.factored.parts(nodes)
        scale_to_unit(parts)
        parts[~has_slots] = np.nan
        return parts


def features_of(
    recipe: Recipe, sources: Iterable[SlotSource], floats: Mapping[str, FloatSlot], basis: FeatureBasis | None = None
) -> NodeFeatures:
    trained = TrainedSlots(recipe.dim, recipe.slot_pool)
    factored = TrainedSlots(recipe.dim, "sqrt")
    for source in sources:
        slots = factored if source.name in recipe.factored_slots else trained
        slots.add(source.name, source.slot, source.table, source.dictionary)
    features = NodeFeatures(
        dim=recipe.dim,
        widths=recipe.floats,
        floats=floats,
        factored=factored if recipe.factored_slots else None,
        trained=trained if recipe.slots else None,
        basis=basis,
    )
    return features if basis is None else features.without_fillers(basis.scales)
