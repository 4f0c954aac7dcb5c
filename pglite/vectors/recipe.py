"""Which features a model uses, and how they are read."""

from typing import NamedTuple

import msgspec

from pglite.graph.slots import FloatSlot, Slot
from pglite.options.run import RunOptions


class Recipe(msgspec.Struct, frozen=True):
    """What a new node needs to know of a model before any stage."""

    dim: int
    task: str
    slots: list[str]  # These are the slots that the last run trained together with the ids.
    factored_slots: list[str]  # These are the slots whose rows come from an SVD.
    floats: dict[str, int]  # These are the float features that were used, with their widths.
    features_by_type: dict[str, list[str] | None]  # None stands where it is not known which of them a type has.
    slot_pool: str
    float_features: str | None
    max_slot_values: int | None
    node_id_column: str | None
    split_slots: str | None

    @property
    def feature_names(self) -> list[str]:
        return [*self.floats, *self.factored_slots, *self.slots]


class UsedSlots(NamedTuple):
    """The slots of a graph that a run uses, by the way in which it does."""

    trained: dict[str, Slot]
    factored: dict[str, Slot]
    floats: dict[str, FloatSlot]
    by_type: dict[str, list[str]]  # It names those that any node of the type has.

    @property
    def by_name(self) -> dict[str, Slot]:
        return {**self.floats, **self.factored, **self.trained}


def recipe_of(options: RunOptions, slots: UsedSlots) -> Recipe:
    return Recipe(
        dim=options.dim,
        task=options.task,
        slots=list(slots.trained),
        factored_slots=list(slots.factored),
        floats={name: slot.width for name, slot in slots.floats.items()},
        features_by_type={**slots.by_type},
        slot_pool=options.slot_pool,
        float_features=options.float_features,
        max_slot_values=options.max_slot_values,
        node_id_column=options.node_id_column,
        split_slots=options.split_slots,
    )
