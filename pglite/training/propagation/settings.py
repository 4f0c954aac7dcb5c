"""What the propagation trainer chooses, and the record of how it chose."""

import msgspec

# For each band of activity, this is how far its sources lean towards popularity unless the tuning edges object.
USUAL_LEANINGS = (0.0, 0.0, 0.0, 0.025, 0.05, 0.1, 0.4)


class StepSettings(msgspec.Struct, frozen=True):
    """The settings of the loss and the encoder. Comparing two of these takes a trial of each."""

    hops: int = 2
    temperature: float = 0.11
    # A negative weighs its degree to this power. A higher value leaves popularity more to the vectors' lengths.
    discount: float = 0.0
    # A source weighs its degree to this power. At 1 all edges count alike, and below that light users count more.
    source_power: float = 0.6


class LengthSettings(msgspec.Struct, frozen=True):
    """An exported vector's length is its propagated length to one power, times its degree to another."""

    length_power: float = 0.5
    degree_power: float = 0.05


class Trial(msgspec.Struct):
    """A whole fit without the tuning edges. It is scored at its end."""

    settings: StepSettings
    steps: int = msgspec.field(name="max_steps")
    lengths: LengthSettings = LengthSettings()
    score: float = -1.0
    leanings: tuple[float, ...] = USUAL_LEANINGS  # These two are chosen only for a trial that may be used.
    companion_weight: float = 0


class ChosenSettings(msgspec.Struct, frozen=True):
    steps: int
    step: StepSettings
    lengths: LengthSettings
    n_edges: int  # The settings were chosen on a graph of this many linked pairs.
    # It is 0 if there were too few to choose by, and then these are the defaults.
    n_tuning_edges: int = msgspec.field(name="n_validation_edges")
    leanings: tuple[float, ...] = USUAL_LEANINGS
    companion_weight: float = 0


class SearchState(msgspec.Struct):
    """How far the trainer has come. The trials end when `chosen` is set, and then it fits on all edges."""

    trials: list[Trial] = []
    chosen: ChosenSettings | None = None
    n_steps: int = 0  # This counts the steps since the rows were last reset.
