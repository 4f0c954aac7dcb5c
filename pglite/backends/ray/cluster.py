"""A scratch in the memory of Ray's workers. Each holds some stripes of every array, and computes on those."""

import itertools
import secrets
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pglite._support.arrays import mapped_zeros
from pglite._support.machine import ordered_map
from pglite.backends.ray.session import ray, results_of
from pglite.scratch.arrays import STRIPE_BYTES, FiledArray, Scratch, Span

T = TypeVar("T")
R = TypeVar("R")

_MESSAGE_BYTES = 32 << 20
_TASK_BYTES = 128 << 20
_PARTS_IN_A_CALL = 32  # Each of a worker's threads gets this many.
_RETRIES = 3

# Arrays name their cluster when they are pickled, and each process finds its own view of that here.
_clusters: weakref.WeakValueDictionary[str, "Cluster"] = weakref.WeakValueDictionary()


class _Lease:
    """The workers keep what they hold under its number for as long as the driver has it."""

    def __init__(self, cluster: "Cluster", number: int) -> None:
        self.cluster = cluster
        self.number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return Cluster._lease, (self.cluster, self.number)


class _Shared(NamedTuple):
    lease: _Lease
    value: object  # It keeps the leases of the value's own arrays.

    def __reduce__(self) -> tuple[Any, ...]:
        return Cluster._kept, (self.lease.cluster, self.lease.number)


class _Stripe(NamedTuple):
    """All that a worker must know to find a stripe, or to make it."""

    lease: int
    key: tuple[str, int]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Transfer(NamedTuple):
    """Some rows of one stripe, and where they lie in the caller's memory."""

    stripe: _Stripe
    rows: slice | NDArray[np.int32]
    content: NDArray[Any]
    places: slice | NDArray[np.intp]

    @property
    def n_bytes(self) -> int:
        row_bytes = self.content[:1].nbytes
        if isinstance(self.rows, slice):
            return int(self.rows.stop - self.rows.start) * row_bytes
        return len(self.rows) * row_bytes + self.rows.nbytes


class Cluster(Scratch):
    """The driver and each of the `workers`, which are actors of the class Worker, have one of these."""

    piece_bytes = 2 * STRIPE_BYTES
    is_optional = False

    def __init__(self, name: str, workers: list[Any], n_threads: int, here: int | None = None) -> None:
        self.n_workers = len(workers)
        self.n_threads = n_threads
        self.n_moved = 0  # This counts the bytes that this process has fetched or sent.
        self._name = name
        self._workers = workers
        # Reading and writing may be done twice, so Ray may try again. Computing may not.
        self._servers = [worker.call.options(max_task_retries=_RETRIES) for worker in workers]
        self._here = here
        self._numbers = itertools.count()
        self._turns = itertools.count()  # The driver deals a shelf's arrays out by this.
        self._leases: dict[int, weakref.ref[_Lease]] = {}
        self._held: defaultdict[int, dict[Any, Any]] = defaultdict(dict)
        _clusters[name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _cluster_named, (self._name,)

    def zeros(
        self, shape: tuple[int, ...], dtype: DTypeLike, *, first: int = 0, worker: int | None = None
    ) -> FiledArray:
        return FiledArray(self, (self._new_lease(), ""), shape, dtype, first, worker)

    def shelf(self) -> "_WorkerShelf":
        return _WorkerShelf(self._new_lease())

    def read(self, spans: Sequence[Span]) -> None:
        self._fetch(self._pieces_of(spans))

    def write(self, spans: Sequence[Span]) -> None:
        self._send(self._pieces_of(spans))

    def gather(self, array: FiledArray, rows: NDArray[np.integer], content: NDArray[Any]) -> None:
        self._fetch(self._scattered_pieces(array, rows, content))

    def scatter(self, array: FiledArray, rows: NDArray[np.integer], content: NDArray[Any]) -> None:
        self._send(self._scattered_pieces(array, rows, content))

    def free_memory(self) -> int:
        """A task should take little beside a worker's stripes."""
        return self.n_threads * _TASK_BYTES

    def view(self, array: FiledArray, rows: slice) -> NDArray[Any] | None:
        stripe, first_row = _stripe_of(array, rows.start)
        if array.worker_of(rows.start) != self._here or rows.stop - first_row > stripe.shape[0]:
            return None
        return self._rows_of(stripe)[rows.start - first_row : rows.stop - first_row]

    def parts(self, array: FiledArray, rows: slice, n_rows: int) -> Iterable[slice]:
        return array.stripes(rows)

    def map(
        self,
        function: Callable[[T], R],
        parts: Iterable[T],
        n_threads: int,
        near: Callable[[T], int] | None = None,
        *,
        has_large_results: bool = False,
    ) -> Iterator[R]:
        n_each = self.n_threads * (1 if has_large_results else _PARTS_IN_A_CALL)
        return self._in_waves(partial(_on_threads, function, self.n_threads), parts, n_each, near)

    def run(
        self,
        function: Callable[[T], object],
        parts: Iterable[T],
        n_threads: int,
        near: Callable[[T], int] | None = None,
    ) -> None:
        for _ in self.map(function, parts, n_threads, near):
            pass

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self._in_waves(lambda own: list(map(function, own)), items, 1, None)

    def share(self, value: T) -> T:
        lease = self._new_lease()
        self.on_all(Cluster._keep, self, lease.number, ray().put(value))
        return cast(T, _Shared(lease, value))

    def on_all(self, function: Callable[..., R], *arguments: object) -> list[R]:
        return results_of([worker.call.remote(function, *arguments) for worker in self._workers])

    def total_moved(self) -> int:
        return self.n_moved + sum(self.on_all(getattr, self, "n_moved"))

    def _in_waves(
        self, function: Callable[[list[T]], list[R]], parts: Iterable[T], n_each: int, near: Callable[[T], int] | None
    ) -> Iterator[R]:
        """A wave has one call to each worker, with about `n_each` parts."""
        self._drop_unused()
        stored = ray().put(function)
        remaining = iter(parts)
        while wave := list(itertools.islice(remaining, n_each * self.n_workers)):
            chosen = [number % self.n_workers if near is None else near(part) for number, part in enumerate(wave)]
            by_worker = defaultdict(list)
            for worker, part in zip(chosen, wave, strict=True):
                by_worker[worker].append(part)
            calls = [self._workers[worker].call.remote(stored, own) for worker, own in by_worker.items()]
            results = dict(zip(by_worker, map(iter, results_of(calls)), strict=True))
            del calls
            yield from (next(results[worker]) for worker in chosen)

    def _pieces_of(self, spans: Sequence[Span]) -> dict[int, list[_Transfer]]:
        pieces = defaultdict(list)
        for array, start, content in spans:
            for rows in array.stripes(slice(start, start + len(content))):
                stripe, first_row = _stripe_of(array, rows.start)
                in_stripe = slice(rows.start - first_row, rows.stop - first_row)
                piece = _Transfer(stripe, in_stripe, content, slice(rows.start - start, rows.stop - start))
                pieces[array.worker_of(rows.start)].append(piece)
        return pieces

    def _scattered_pieces(
        self, array: FiledArray, rows: NDArray[np.integer], content: NDArray[Any]
    ) -> dict[int, list[_Transfer]]:
        pieces = defaultdict(list)
        for places in array.by_stripe(rows):
            own = rows.take(places)
            stripe, first_row = _stripe_of(array, int(own[0]))
            piece = _Transfer(stripe, (own - first_row).astype(np.int32), content, places)
            pieces[array.worker_of(int(own[0]))].append(piece)
        return pieces

    def _fetch(self, pieces: dict[int, list[_Transfer]]) -> None:
        def request(piece: _Transfer) -> tuple[Any, ...]:
            return piece.stripe, piece.rows

        for piece, rows in self._exchange(Cluster._give, request, pieces):
            piece.content[piece.places] = rows

    def _send(self, pieces: dict[int, list[_Transfer]]) -> None:
        def request(piece: _Transfer) -> tuple[Any, ...]:
            return piece.stripe, piece.rows, piece.content[piece.places]

        for _ in self._exchange(Cluster._take, request, pieces):
            pass

    def _exchange(
        self,
        serve: Callable[["Cluster", list[Any]], list[Any]],
        request: Callable[[_Transfer], tuple[Any, ...]],
        pieces: dict[int, list[_Transfer]],
    ) -> Iterator[tuple[_Transfer, Any]]:
        """Each piece with its worker's answer. All workers are asked at once, in messages of a bounded size."""
        own = [] if self._here is None else pieces.pop(self._here, [])
        messages = [[(worker, message) for message in _messages(each)] for worker, each in pieces.items()]
        for wave in itertools.zip_longest(*messages):
            sent = [each for each in wave if each is not None]
            calls = [self._servers[worker].remote(serve, self, [*map(request, message)]) for worker, message in sent]
            for (_, message), answers in zip(sent, results_of(calls), strict=True):
                self.n_moved += sum(piece.n_bytes for piece in message)
                yield from zip(message, answers, strict=True)
        for piece in own:
            yield piece, serve(self, [request(piece)])[0]

    def _give(self, requests: list[Any]) -> list[NDArray[Any]]:
        held = ((self._rows_of(stripe), rows) for stripe, rows in requests)
        return [each[rows] if isinstance(rows, slice) else each.take(rows, axis=0) for each, rows in held]

    def _take(self, requests: list[Any]) -> list[None]:
        for stripe, rows, content in requests:
            self._rows_of(stripe)[rows] = content
        return [None] * len(requests)

    def _rows_of(self, stripe: _Stripe) -> NDArray[Any]:
        held = self._held[stripe.lease]
        if stripe.key not in held:
            held.setdefault(stripe.key, mapped_zeros(stripe.shape, stripe.dtype))
        return cast(NDArray[Any], held[stripe.key])

    def _new_lease(self) -> _Lease:
        assert self._here is None
        lease = _Lease(self, next(self._numbers))
        self._leases[lease.number] = weakref.ref(lease)
        self._drop_unused()
        return lease

    def _drop_unused(self) -> None:
        unused = [number for number, lease in list(self._leases.items()) if lease() is None]
        if unused:
            self.on_all(Cluster._drop, self, unused)
        for number in unused:
            self._leases.pop(number, None)

    def _drop(self, numbers: list[int]) -> None:
        for number in numbers:
            self._held.pop(number, None)

    def _lease(self, number: int) -> _Lease | None:
        return self._leases[number]() if self._here is None else _Lease(self, number)

    def _keep(self, number: int, value: object) -> None:
        self._held[number][None] = value

    def _kept(self, number: int) -> object:
        return self._held[number][None]


class _WorkerShelf(NamedTuple):
    lease: _Lease

    def put(self, array: NDArray[Any], worker: int | None = None) -> NDArray[Any]:
        """Without a `worker`, a worker keeps the array, and the driver deals its arrays out."""
        cluster = self.lease.cluster
        if worker is None:
            worker = next(cluster._turns) if cluster._here is None else cluster._here
        place = (self.lease, secrets.token_hex(16))
        filed = FiledArray(cluster, place, array.shape, array.dtype, worker=worker % cluster.n_workers)
        filed.stripe_bits = min(filed.stripe_bits, len(array).bit_length())
        cluster.write([Span(filed, 0, array)])
        return filed.as_array()


def _cluster_named(name: str) -> Cluster:
    return _clusters[name]


def _stripe_of(array: FiledArray, row: int) -> tuple[_Stripe, int]:
    """The stripe that has this row, and the row that it begins with."""
    lease, name = array.place
    number = int(array.first + row) >> array.stripe_bits
    stripe = _Stripe(lease.number, (name, number), (1 << array.stripe_bits, *array.row_shape), array.dtype)
    return stripe, (number << array.stripe_bits) - array.first


def _messages(pieces: list[_Transfer]) -> Iterator[list[_Transfer]]:
    message: list[_Transfer] = []
    n_bytes = 0
    for piece in pieces:
        message.append(piece)
        n_bytes += piece.n_bytes
        if n_bytes >= _MESSAGE_BYTES:
            yield message
            message, n_bytes = [], 0
    if message:
        yield message


def _on_threads(function: Callable[[T], R], n_threads: int, parts: list[T]) -> list[R]:
    return list(ordered_map(function, parts, n_threads))
