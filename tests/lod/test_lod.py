import json

import numpy as np
import pyarrow as pa
import pytest
from devices import Through
from support import GOLDEN

from pglite import LoDTensor, SparseTable, lod

SHRINKS = json.loads((GOLDEN / "shrink_rnn_memory.json").read_text())["cases"]


@pytest.fixture
def ops(device):
    return Through(device, lod)


def levels(tensor):
    return [level.tolist() for level in tensor.lod]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[0, 2, 1, 3]], "must not fall"),
        ([[1, 3]], "start at 0"),
        ([[]], "start at 0"),
        ([[0, 4]], "the 3 rows"),
        ([[0, 2]], "the 3 rows"),
        ([[0, 3], [0, 1, 3]], "the 2 sequences"),
        ([[0, 1.5, 3]], "integer"),
        ([np.array([0, 2**63 + 3], np.uint64)], "below"),
        ([0, 3], "flat list"),
    ],
)
def test_a_bad_lod_is_refused(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LoDTensor(np.zeros(3), given)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.to_arrow(),
        lambda x: lod.unzip(x.values, x.lod[0], 2),
        lambda x: lod.unzip_grad(np.ones((2, 2)), x.lod[0], 3),
        lambda x: lod.reorder_by_rank(x, lod.rank_table([[0, 1, 3]])),
        lambda x: lod.shrink_memory(x, lod.rank_table([[0, 1, 3]]), 1),
        lambda x: SparseTable(2).pull_pooled(x),
    ],
)
@pytest.mark.parametrize("offset", [-(10**12), 10**12])
def test_offsets_changed_after_construction_are_caught(use, offset):
    offsets = np.array([0, 1, 3])
    copied, tensor = LoDTensor([1, 2, 3], [offsets]), LoDTensor([1, 2, 3], [np.broadcast_to(offsets, 3)])
    offsets[1] = offset
    use(copied)
    with pytest.raises(ValueError, match="lod"):
        use(tensor)


def test_integers_never_pass_through_floats():
    assert LoDTensor([1, 2**64 - 1], [[0, 2]]).values.tolist() == [1, 2**64 - 1]
    assert SparseTable(1).pull_pooled(LoDTensor([], [[0, 0]])).tolist() == [[0]]
    for values in ([-1, 2**63 + 1], pa.array([2**60 + 1, None])):
        with pytest.raises(ValueError, match="values"):
            LoDTensor(values)


def test_arrow_shares_memory_both_ways():
    tensor = LoDTensor(np.arange(12, dtype=np.float32).reshape(6, 2), [[0, 2, 2, 3], [0, 1, 1, 6]])
    array = tensor.to_arrow()
    assert array.to_pylist()[:2] == [[[[0, 1]], []], []]
    back = LoDTensor.from_arrow(array)
    assert (levels(back), back.values.tolist()) == (levels(tensor), tensor.values.tolist())
    assert all(map(np.shares_memory, [back.values, *back.lod], [tensor.values, *tensor.lod]))


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[[1], [2, 3]], [], [[4], []], [[5]]])[1:3],
        pa.chunked_array([[[1.5]], [[], [2.5]]]),
        pa.array([[[1], []], [[2, 3], [4]]], pa.list_(pa.list_(pa.uint64()), 2)),
        pa.array([[True], [False, True]]),
        pa.array([], pa.list_(pa.int8())),
        pa.array([1, 2]),
    ],
)
def test_any_nest_of_lists_survives(array):
    assert LoDTensor.from_arrow(array).to_arrow().to_pylist() == array.to_pylist()


@pytest.mark.parametrize("items", [[[1], None], [[1, None]], [["a"]]])
def test_nulls_and_text_are_refused(items):
    with pytest.raises((ValueError, TypeError), match="array must hold"):
        LoDTensor.from_arrow(pa.array(items))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "bool", "complex128", ">i4"])
@pytest.mark.parametrize("case", json.loads((GOLDEN / "unzip.json").read_text())["cases"])
def test_unzip_matches_paddle(ops, case, dtype):
    result = ops.unzip(np.array(case["x"], dtype), np.array(case["lod"], np.int32), case.get("len"))
    np.testing.assert_array_equal(result, np.array(case["out"], dtype), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("length", [0, 1, 5, 70, 3000])
def test_unzip_and_its_gradient_match_a_loop(ops, length, dtype):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([2, *rng.integers(0, 80, 200)])
    x = rng.integers(1, 99, 2 * offsets[-1] + 9).astype(dtype)[::2]
    grad = rng.integers(1, 99, (200, length)).astype(dtype)
    dense, expected = np.zeros_like(grad), np.zeros_like(x)
    for row, (start, count) in enumerate(zip(offsets, np.diff(offsets).clip(max=length), strict=False)):
        dense[row, :count], expected[start : start + count] = x[start : start + count], grad[row, :count]
    np.testing.assert_array_equal(ops.unzip(x, offsets, length), dense)
    np.testing.assert_array_equal(ops.unzip_grad(grad, offsets, x.shape), expected)


def test_version_one_has_a_gradient_and_takes_empty_input(ops):
    assert ops.unzip_grad(np.array([[1, 2], [3, 4], [5, 6]]), [0, 2, 2, 4], (2, 2)).tolist() == [[1, 2], [5, 6]]
    assert ops.unzip(np.zeros((0, 2)), [0, 0]).tolist() == [[0, 0]]
    assert ops.unzip(np.zeros((0, 2)), [0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("offsets", "length", "message"),
    [
        ([0, 3, 2], 2, "must not fall"),
        ([0, 5], 2, "within the 4"),
        ([-1, 2], 2, "within the 4"),
        ([0, 1], None, "0 or 2 elements"),
        ([2, 4], None, "start at 0"),
        ([], 2, "at least one"),
        ([0, 2], -1, "at least 0"),
    ],
)
def test_unzip_refuses_bad_offsets(ops, offsets, length, message):
    with pytest.raises(ValueError, match=message):
        ops.unzip(np.ones((2, 2)), offsets, length)


@pytest.mark.parametrize("case", SHRINKS, ids=lambda case: f"{case['name']}-{case['step']}")
def test_shrink_memory_matches_paddle(ops, case):
    table, x = lod.rank_table(case["ref_lod"], case["level"]), LoDTensor(case["x"], case["x_lod"])
    assert list(table) == list(map(tuple, case["rank_table"]))
    if case.get("error"):
        with pytest.raises(ValueError, match="x must hold"):
            ops.shrink_memory(x, table, case["step"])
        return
    out = ops.shrink_memory(x, table, case["step"])
    assert (out.values.tolist(), levels(out)) == (case["out"], case["out_lod"])
    grad = ops.shrink_memory_grad(case["d_out"] and np.array(case["d_out"]), x)
    assert (grad.values.tolist(), levels(grad)) == (case["d_x"], case["d_x_lod"])


@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_reordering_moves_whole_sequences_and_can_be_undone(ops, depth):
    rng, offsets, n = np.random.default_rng(depth), [], 40
    for _ in range(depth):
        offsets.append(np.cumsum([0, *rng.integers(0, 5, n)]))
        n = offsets[-1][-1]
    x, table = LoDTensor(rng.random((n, 3)), offsets), lod.rank_table([np.cumsum([0, *rng.integers(0, 5, 40)])])
    ordered, sequences = ops.reorder_by_rank(x, table), x.to_arrow().to_pylist()
    assert ordered.to_arrow().to_pylist() == [sequences[index] for index, _ in table]
    assert ops.reorder_by_rank(ordered, table, inverse=True).to_arrow().to_pylist() == sequences


def test_a_level_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="level must be from 0 to 0"):
        lod.rank_table([[0, 1]], 1)
