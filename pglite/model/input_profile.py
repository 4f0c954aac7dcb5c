"""What an input held, in a bounded size. Reports and models keep it. See docs/reference/validation.md.

Ids and the names of parts stand in it as they may be shown: shortened, and with control codes spelled out.
"""

from typing import Annotated, TypeAlias

import msgspec

MOST_RELATIONS = 1000

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Positive: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
Counts: TypeAlias = dict[str, dict[str, Count]]


class Quantiles(msgspec.Struct, frozen=True):
    n: Count  # They were taken from this many numbers, which may be a sample.
    min: float
    p1: float
    p10: float
    p25: float
    median: float
    p75: float
    p90: float
    p99: float
    max: float


class Hub(msgspec.Struct, frozen=True):
    id: str
    edges: Count


class SideProfile(msgspec.Struct, frozen=True):
    """The nodes at one end of a type's edges."""

    nodes: Count
    hubs: list[Hub]  # The one with the most edges is first.


class TimeRange(msgspec.Struct, frozen=True):
    earliest: float
    latest: float
    are_dates: bool  # If so, they are seconds since 1970.
    gaps: Count
    is_open: bool = False  # Day and month may be the other way round.


class PartProfile(msgspec.Struct, frozen=True):
    name: str  # This is its path below the folder that all parts share.
    rows: Count
    weights: Quantiles | None = None


class EdgeProfile(msgspec.Struct, frozen=True):
    directed: bool
    edges: _Positive
    pairs: _Positive  # The other edges are duplicates.
    self_loops: Count
    sides: dict[str, SideProfile]  # It has "sources" and "targets", or only "ends" if those cannot be told apart.
    sample: str  # These are hashes of a few pairs, with spaces between. Any input that has such a pair picks it too.
    sampled_odd: Count  # This many of those stand an odd number of times.
    n_parts: Count
    parts: list[PartProfile]  # Of very many, these are the last by name.
    weights: Quantiles | None = None
    times: TimeRange | None = None
    disliked: Count = 0


class FeatureProfile(msgspec.Struct, frozen=True):
    gap_share: float
    values: Quantiles


class Sign(msgspec.Struct, frozen=True):
    """A sign that an export has gone wrong."""

    code: str
    message: str


class InputProfile(msgspec.Struct, frozen=True):
    counts: Counts  # It has those of a fingerprint, and the rows of each relation. Of older releases, only it is known.
    edge_types: dict[str, EdgeProfile] = {}
    features: dict[str, FeatureProfile] = {}
    oddities: dict[str, Count] = {}  # It counts, by code, the signs that the input shows by itself.
