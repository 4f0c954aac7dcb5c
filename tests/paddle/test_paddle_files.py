import json
from pathlib import Path

import numpy as np
import pytest
from support import GOLDEN

from pglite import DataError, LoDTensor, SparseTable, paddle


def golden(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


FILES = golden("manifest")


def reader_of(name):
    return paddle.read_tensor if FILES[name]["kind"] == "lod_tensor" else paddle.read_selected_rows


@pytest.mark.parametrize("name", FILES)
def test_files_are_read_and_written_byte_for_byte(name):
    expected, record = FILES[name], reader_of(name)(GOLDEN / name)
    if isinstance(record, LoDTensor):
        assert [level.tolist() for level in record.lod] == expected["lod"]
        values = record.values
        paddle.write_tensor("copy", record)
    else:
        assert (record.rows.tolist(), record.height) == (expected["rows"], expected["height"])
        values = record.value
        paddle.write_selected_rows("copy", record)
    assert (values.dtype, list(values.shape), values.tolist()) == tuple(map(expected.get, ("dtype", "shape", "data")))
    assert Path("copy").read_bytes() == (GOLDEN / name).read_bytes()


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_anywhere_is_an_error(name, write):
    whole = (GOLDEN / name).read_bytes()
    for size in range(len(whole)):
        with pytest.raises(DataError, match=r"cut\.bin: not a whole"):
            reader_of(name)(write(whole[:size], "cut.bin"))


@pytest.mark.parametrize("name", ["tensor_float32_lod2.bin", "selected_rows_duplicates.bin"])
def test_a_damaged_header_gives_a_record_or_a_data_error(name, write):
    whole, n_refused = (GOLDEN / name).read_bytes(), 0
    for at in range(len(whole)):
        for byte in (1, 0x7F, 0xFF):
            try:
                reader_of(name)(write(whole[:at] + bytes([byte]) + whole[at + 1 :]))
            except DataError:
                n_refused += 1
    assert n_refused > 60


@pytest.mark.parametrize("case", golden("sliced_load")["cases"])
def test_seek_and_shape_match_paddle(case):
    assert (
        paddle.read_tensor(GOLDEN / case["file"], seek=case["seek"], shape=case["shape"]).values.tolist() == case["out"]
    )


@pytest.mark.parametrize("case", golden("sparse_tensor_load")["cases"])
def test_round_robin_matches_paddle(case):
    part = (case["node_index"], case["node_num"])
    assert paddle.read_tensor(GOLDEN / "table_10x3_float32.bin", part).values.tolist() == case["out"]


def test_partial_loads_skip_a_lod_and_cross_blocks():
    values = np.arange(2_400_006).reshape(-1, 3, 2)
    paddle.write_tensor("large", LoDTensor(values, [[0, 2], [0, 5, len(values)]]))
    for index, count in [(0, 1), (2, 3), (7, 300_000), (len(values), 2**30)]:
        np.testing.assert_array_equal(paddle.read_tensor("large", (index, count)).values, values[index::count])
    piece = paddle.read_tensor("large", seek=7, shape=[2])
    assert (piece.values.tolist(), piece.lod) == ([7, 8], [])


@pytest.mark.parametrize(
    "options",
    [
        {"seek": 28, "shape": [3]},
        {"seek": -1, "shape": [1]},
        {"seek": 1},
        {"part": (2, 2)},
        {"part": (0, 1), "seek": 0},
    ],
)
def test_a_piece_out_of_range_is_refused(options):
    with pytest.raises(ValueError, match=r"seek|fit|part"):
        paddle.read_tensor(GOLDEN / "table_10x3_float32.bin", **options)


def test_bfloat16_is_exact_or_refused_and_a_refusal_keeps_the_old_file():
    paddle.write_tensor("half", np.float32([1.5, -2]), bfloat16=True)
    assert Path("half").read_bytes()[-8:] == bytes.fromhex("08161002c03f00c0")
    with pytest.raises(ValueError, match="exactly"):
        paddle.write_tensor("half", np.float32([0.1]), bfloat16=True)
    assert paddle.read_tensor("half").values.tolist() == [1.5, -2]


def test_trailing_bytes_are_reported(write, caplog):
    paddle.read_tensor(write(2 * (GOLDEN / "tensor_bool.bin").read_bytes()))
    assert "27 bytes after" in caplog.text


def test_duplicates_need_a_rule_and_spare_rows_stay_out():
    record = paddle.read_selected_rows(GOLDEN / "selected_rows_duplicates.bin")
    with pytest.raises(ValueError, match="key 3 stands 2 times"):
        record.to_table()
    assert record.to_table(duplicates="sum").pull([3, 1]).tolist() == [[2, 4], [4, 5]]
    assert record.to_table(duplicates="last", shards=2).pull([3, 1]).tolist() == [[2, 3], [4, 5]]
    assert len(paddle.read_selected_rows(GOLDEN / "selected_rows_spare_capacity.bin").to_table()) == 2


def test_keys_map_by_bit_pattern():
    table = paddle.SelectedRows([-1, 5], [[1.0], [2.0]], 9).to_table()
    assert table.keys().tolist() == [2**64 - 1, 5]
    record = paddle.SelectedRows.from_table(table)
    assert (record.rows.tolist(), record.value.tolist(), record.height) == ([-1, 5], [[1], [2]], 6)


def test_lookups_give_paddles_key_order_and_zeros():
    table = SparseTable(2, shards=3)
    for step in golden("sparse_table_lookup")["steps"][:4]:
        rows = table.pull(np.array(step["ids"]).view(np.uint64), grow=not step["is_test"])
        assert table.keys().view(np.int64).tolist()[:4] == step["rows_after"]
        assert "out" not in step or rows.any(axis=1).tolist() == np.any(step["out"], axis=1).tolist()
