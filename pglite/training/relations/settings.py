"""What the trainer of relations chooses, and how far it has come."""

from typing import Literal, TypeAlias

import msgspec

from pglite.training.propagation.settings import SearchState

# With "operators", each way turns a node's vector into a query of its own. With "tastes", all ways share the plain dot
# product. With "roles", the first half of a vector is its node's as a head, and the second half as a tail.
Form: TypeAlias = Literal["operators", "tastes", "roles"]


class OperatorSettings(msgspec.Struct, frozen=True):
    penalty: float
    epochs: int
    learns_counts: bool = True


class CountedWeights(msgspec.Struct, frozen=True):
    """The weights of an answer's count and of a pair's links, where the vectors' product weighs 1."""

    usual: tuple[float, float] = (0, 0)
    # These ways had enough tuning triples for weights of their own. Their numbers are text, as JSON has its keys.
    by_way: dict[str, tuple[float, float]] = {}

    def of(self, way: int) -> tuple[float, float]:
        return self.by_way.get(str(way), self.usual)

    @property
    def has_links(self) -> bool:
        return any(links for _, links in (self.usual, *self.by_way.values()))


class FormTrial(msgspec.Struct, frozen=True):
    """A fit without the tuning triples, and its mean reciprocal rank on them."""

    form: Form
    score: float
    weights: CountedWeights
    operators: OperatorSettings | None = None


class RelationSettings(msgspec.Struct, frozen=True):
    form: Form = "tastes"
    weights: CountedWeights = msgspec.field(default_factory=CountedWeights)
    operators: OperatorSettings | None = None
    # This way's query is the vector itself, so that the exported vectors of a config rank its first edges.
    plain_way: int | None = None
    n_tuning_triples: int = 0


class RelationState(msgspec.Struct):
    """It tries the forms in turn until `chosen` is set, and then fits that one on all triples."""

    trials: list[FormTrial] = []
    n_forms: int = 0  # This counts the forms whose trials are over.
    searches: dict[Form, SearchState] = {}  # The propagation trainer ended its search for each of its forms so.
    chosen: RelationSettings | None = None
    n_steps: int = 0  # This counts the steps of the operators' current fit.
    of_steps: int = 0  # That fit has this many.
    forms: list[Form] = []  # These are the forms to try.
