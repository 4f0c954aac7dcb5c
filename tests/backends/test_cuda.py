"""Training on a card, against the CPU. The suites of the kernel, the tables and LoD run on each device too."""

import logging
import re
import sys
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import Mock

import numpy as np
import pytest
from devices import emulated, use, why_no_gpu
from graph.test_walks import EDGES, graph_of
from pipeline.test_resume import stopped_run
from support import (
    DATA,
    QUICK,
    assert_frequencies,
    call,
    group_accuracy,
    report_of,
    rows_of,
    sample_edges,
    train_options_of,
    vectors_of,
)

import pglite
from pglite.backends.cuda import runner as gpu
from pglite.cuda import runtime, spans, tiles, walks
from pglite.cuda.waves import Held
from pglite.graph.walking.sampling import negative_table
from pglite.graph.walking.walks import WalkPlan
from pglite.training.skipgram.kernel import KernelSettings

TYPED = DATA / "config.yaml"
SMALL = QUICK | {"max_walks": 200}
VERSIONS = {
    "tiles.cu": [f"COLUMNS {columns}\n#define STAGED {staged}" for columns in (1, 4) for staged in (0, 1)],
    "spans.cu": [f"UNIT {unit}" for unit in spans.UNITS.values()],
}


@pytest.mark.parametrize("name", sorted(path.name for path in Path(runtime.__file__).parent.glob("*.cu")))
def test_nvrtc_compiles_every_kernel(name):
    nvrtc = pytest.importorskip("cupy.cuda").nvrtc
    for macro in VERSIONS.get(name, ["UNUSED"]):
        program = nvrtc.createProgram(f"#define {macro}\n{runtime.source(name)}", name, [], [])
        with suppress(nvrtc.NVRTCError):  # the log says why
            nvrtc.compileProgram(program, [*runtime.OPTIONS, "--gpu-architecture=sm_90"])
        assert not nvrtc.getProgramLog(program)
        binary = nvrtc.getCUBIN(program)
        kernels = re.findall(r"_KERNEL (\w+)\(", runtime.source(name))
        assert kernels
        assert all(kernel.encode() in binary for kernel in kernels)


def test_the_least_capability_is_the_first_that_the_trainer_compiles_for():
    cuda = pytest.importorskip("cupy.cuda")
    older = [arch for arch in cuda.nvrtc.getSupportedArchs() if arch < runtime.LEAST_CAPABILITY]
    if not older:
        pytest.skip("this NVRTC has dropped the older cards")
    code = f"#define COLUMNS 1\n#define STAGED 0\n{runtime.source('tiles.cu')}"

    def compiled_for(arch):
        return cuda.compiler._NVRTCProgram(code).compile((*runtime.OPTIONS, f"-arch=compute_{arch}"))[0]

    assert b".entry train" in compiled_for(runtime.LEAST_CAPABILITY)
    with pytest.raises(cuda.compiler.CompileException) as caught:
        compiled_for(max(older))
    assert "atomicAdd" in runtime._reason(caught.value)


def test_cupy_has_all_that_the_emulator_has():
    real, ours = pytest.importorskip("cupy"), emulated("cupy")
    functions = [name for name, each in vars(ours).items() if getattr(each, "__module__", "") == "cupy"]
    own = {"Stream", "MemoryPool", "OutOfMemoryError", "CompileException", "Device"}
    assert all(hasattr(real, name) for name in set(functions) - own if not name.startswith("_"))
    for path in ("ndarray", "RawKernel", "cuda", "cuda.Device", "cuda.compiler", "cuda.driver"):
        twin, names = attrgetter(path)(real), vars(attrgetter(path)(ours))
        assert all(hasattr(twin, name) for name in names if not name.startswith("_"))
    assert all(hasattr(real.cuda.runtime, f"cudaDevAttr{name}") for name in ours.Device.attributes)
    assert hasattr(real.cuda.Function, "ptr")


def test_without_cupy_or_a_gpu_it_says_so_before_loading(monkeypatch):
    if why_no_gpu():
        assert re.search("NVIDIA GPU|cuda extra", call("train", "missing.tsv", "-o", "out", "--device", "cuda").stderr)
    monkeypatch.setitem(sys.modules, "cupy", None)
    done = call("train", "missing.tsv", "-o", "out", "--device", "cuda")
    assert (done.returncode, 'pip install ".[cuda]"' in done.stderr, Path("out").exists()) == (2, True, False)
    with pytest.raises(pglite.ConfigError, match="cuda extra"):
        pglite.SparseTable(4, device="cuda")
    with pytest.raises(pglite.ConfigError, match="needs --device cuda"):
        pglite.train(sample_edges(), gpu_memory=1)


@pytest.fixture
def new_card(monkeypatch):
    """The emulator, as a card that has been neither checked nor compiled for."""
    use("emulated", monkeypatch)
    runtime._require_gpu_once.cache_clear()
    runtime._function.cache_clear()
    return emulated("cupy")


USES = {
    "training": lambda: pglite.train(sample_edges(), device="cuda", **SMALL),
    "table": lambda: pglite.SparseTable(4, device="cuda").pull([1]),
    "lod": lambda: pglite.lod.unzip(runtime.upload(np.arange(3)), [0, 1, 3], 2),
}


@pytest.mark.parametrize("name", USES)
def test_an_old_card_is_refused(new_card, monkeypatch, name):
    monkeypatch.setattr(new_card.Device, "compute_capability", "52")
    with pytest.raises(pglite.ConfigError, match=r"compute capability 6\.0 or later, found 5\.2"):
        USES[name]()


@pytest.mark.parametrize(("capability", "is_refused"), [("53", True), ("60", False), ("120", False)])
def test_a_card_is_judged_before_loading(new_card, monkeypatch, write, capability, is_refused):
    monkeypatch.setattr(new_card.Device, "compute_capability", capability)
    done = call("train", write("one-column\n"), "-o", "out", "--device", "cuda")
    assert done.returncode != 0
    assert ("compute capability" in done.stderr) == is_refused
    assert ("edges.txt" in done.stderr) != is_refused


@pytest.mark.parametrize("name", USES)
def test_a_kernel_that_does_not_compile_is_a_clear_error(new_card, monkeypatch, name):
    monkeypatch.setattr(runtime, "OPTIONS", ("--no-such-option",))
    with pytest.raises(pglite.PgliteError, match=r"could not be built.*no-such-option.*device cpu"):
        USES[name]()


@pytest.mark.parametrize("name", USES)
def test_a_kernel_that_the_driver_does_not_load_is_a_clear_error(new_card, monkeypatch, name):
    error = new_card.cuda.driver.CUDADriverError("CUDA_ERROR_NO_BINARY_FOR_GPU")
    monkeypatch.setattr(new_card.RawKernel, "compile", Mock(side_effect=error))
    with pytest.raises(pglite.PgliteError, match=r"could not be built.*NO_BINARY_FOR_GPU"):
        USES[name]()


@pytest.mark.parametrize(("name", "operation"), [*((name, "ones") for name in USES), ("training", "zeros")])
def test_an_operation_of_cupy_that_does_not_compile_is_a_clear_error(new_card, monkeypatch, name, operation):
    error = new_card.CompileException("warning: deprecated\nerror: no cuda_fp16.h\n1 error detected")
    monkeypatch.setattr(new_card, operation, Mock(side_effect=error))
    with pytest.raises(pglite.PgliteError, match=r"\(error: no cuda_fp16\.h\)"):
        USES[name]()


@pytest.mark.parametrize(
    "options", [{}, {"p": 0.25, "q": 4}, {"p": 50, "q": 200}, {"metapaths": "user-item-user,user-user"}]
)
@pytest.mark.parametrize(("weighted", "directed"), [(False, False), (True, True)])
def test_walks_are_those_of_the_cpu(card, options, weighted, directed):
    graph = (
        pglite.load_graph(TYPED) if "metapaths" in options else graph_of(EDGES, weighted=weighted, directed=directed)
    )
    settings = train_options_of(seed=5, walks=200, walk_length=12, epochs=2, **options)
    plan = WalkPlan(routes := graph._graph.routes(settings), settings, 1)
    expected, found = plan.make_from(numbers := plan.walks_of(1, 3, 20)), walks.Tiles.empty(len(numbers), 12, 1)
    walker = walks.GpuWalker(*plan.tables, routes.starts, routes.first_hops)
    walker.walk(5, numbers.start, found.walks, found.lengths)
    np.testing.assert_equal((found.walks.get(), found.lengths.get()), expected[:2])


def test_radii_dropout_and_negatives_have_their_frequencies(card):
    lists, made = graph_of(EDGES, weighted=True)._graph.walkable, walks.Tiles.empty(3000, 12, 4)
    made.lengths.fill(8)
    offsets = np.array([0, lists.n_nodes])
    walks.Drawer(negative_table((lists.strengths() ** 0.75).astype(np.float32), offsets), None, offsets, 3, 0.25).draw(
        0, 0, made
    )
    assert (made.negatives.get()[:, 1] == -1).all()
    for drawn, weights in (
        (made.negatives.get()[:, 0], dict(enumerate(lists.strengths() ** 0.75))),
        (made.radii.get(), {1: 1, 2: 1, 3: 1}),
        (np.unpackbits(made.hidden.get()), {0: 3, 1: 1}),
    ):
        assert_frequencies(dict(zip(*np.unique(drawn, return_counts=True), strict=True)), weights)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (DATA / "edges.tsv", {}),
        (TYPED, {"metapaths": "user-item-user", "exclude_pairs": "item-item"}),
        (TYPED, {"loss": "nce", "shared_table": True, "softsign": True, "slot_pool": "softsign", "simgcl": True}),
    ],
)
def test_it_learns_as_the_cpu_does(card, source, options):
    options = options | {"dim": 16, "walks": 4, "walk_length": 16, "window": 3, "smooth": 0, "lr": 0.05}
    models = [pglite.train(source, device, device=device, **options) for device in ("cpu", "cuda")]
    reports = [report_of(device) for device in ("cpu", "cuda")]
    for name in ("tokens", "statuses", "slot_rows"):
        assert reports[1][name] == reports[0][name]
    assert reports[1]["kernel"] == "cuda"
    assert reports[1]["loss"] == pytest.approx(reports[0]["loss"], rel=0.08)
    assert group_accuracy(models[1]) > max(0.5, group_accuracy(models[0]) - 0.06)


@pytest.mark.parametrize(
    "options",
    [{"slots": []}, {"optimizer": "adam", "slot_pool": "softsign"}, {"shared_table": True, "slot_optimizer": "sgd"}],
)
@pytest.mark.parametrize("eager", [None, "work", "copies"])
def test_travelling_rows_give_the_result_of_resident_ones(card, monkeypatch, caplog, options, eager):
    monkeypatch.setattr(tiles, "_NODES_PER_WARP", 10**6)
    monkeypatch.setattr("pglite.graph.walking.walks._MIN_GROUPS", 4)
    stream, make_stream = emulated("cupy").cuda.get_current_stream(), emulated("cupy").Stream
    monkeypatch.setattr(make_stream, "is_eager", lambda self: eager == ("work" if self is stream else "copies"))
    results = []
    for travels in (False, True):
        monkeypatch.setattr(gpu.WaveSizes, "choose", lambda *_, travels=travels: (travels, 7))
        results.append(vectors_of(pglite.train(TYPED, device=card, smooth=0, **SMALL, **options)))
    np.testing.assert_allclose(*results, atol=2e-5)


def test_a_cap_makes_rows_travel_and_a_tiny_one_is_a_clear_error(card, monkeypatch):
    edges = {"source": np.arange(4000), "target": np.arange(4000) // 2}
    options = SMALL | {"dim": 32, "smooth": 2, "epochs": 2, "device": card}
    stopped_run(monkeypatch, edges, 1, **options)
    with pytest.raises(pglite.PgliteError, match=r"out of GPU memory.*--resume"):
        pglite.train(edges, "out", resume=True, gpu_memory=1e-5, **options)
    with monkeypatch.context() as patch:
        patch.delattr(gpu, "Resident")
        pglite.train(edges, "out", resume=True, gpu_memory=8e-4, **options)
    assert report_of()["resumed_at"] == {"epochs": 1, "passes": 0}


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_model_and_a_checkpoint_go_on_on_the_other_device(card, monkeypatch, first, second):
    options = SMALL | {"optimizer": "adagrad", "smooth": 0}
    stopped_run(monkeypatch, TYPED, 3, device=first, checkpoint_seconds=1e-9, **options)
    before = rows_of(pglite.train(TYPED, "out", resume=True, device=second, **options))
    assert report_of()["tokens"] == 200 * QUICK["walk_length"]
    still = options | {"lr": 1e-12, "slot_lr": 1e-12}
    after = rows_of(pglite.train(TYPED, warm_start="out", device=first, **still))
    # The second run has walks of its own, so it also trains nodes that the first one missed.
    trained = [node for node, (_, status) in before.items() if status == "trained"]
    assert len(trained) > 300
    np.testing.assert_allclose([after[node][0] for node in trained], [before[node][0] for node in trained], atol=1e-6)


@pytest.mark.parametrize("card", ["emulated"], indirect=True)
def test_reads_by_the_host_do_not_grow_with_the_waves(card, monkeypatch):
    monkeypatch.setattr("pglite.graph.walking.walks._MIN_GROUPS", 2)
    monkeypatch.setattr(gpu, "_SLOT_STEPS", 1)
    seen = []
    for positions in (10**6, 20):
        monkeypatch.setattr("pglite.backends.cuda.wave_sizes._WAVE_POSITIONS", positions)
        (counts := emulated("cupy").counts).clear()
        pglite.train(TYPED, device=card, **SMALL)
        seen.append((counts["train"], counts["reads"]))
    assert seen[1][0] > 20 * seen[0][0]
    assert seen[1][1] == seen[0][1]


def test_walks_in_a_corner_of_the_graph_get_warps_for_that_corner(card, monkeypatch, write, caplog):
    monkeypatch.setattr(tiles, "_NODES_PER_WARP", 50)
    monkeypatch.setattr(gpu, "_LEAST_TILES", 1)
    write("".join(f"{i} {(i + gap) % 5000}\n" for i in range(5000) for gap in range(1, 11)), "follows.txt")
    write("".join(f"{i} {i % 3}\n{i} {3 + i % 2}\n" for i in range(100)), "buys.txt")
    edges = "{source: user, target: user, path: follows.txt}, {source: user, target: shop, path: buys.txt}"
    config, options = write(f"edges: [{edges}]", "config.yaml"), QUICK | {"walks": 40, "lr": 0.1, "smooth": 0}
    for device in ("cpu", card):
        pglite.train(config, device, device=device, metapaths="user-shop-user", **options)
    assert report_of(card)["loss"] == pytest.approx(report_of("cpu")["loss"], rel=0.08)

    # Smoothing takes all the edges, so it needs more of the card than these walks do.
    caplog.set_level(logging.INFO, "pglite")
    pglite.train(config, device=card, metapaths="user-shop-user", gpu_memory=3.5e-4, **QUICK)
    assert "smoothing runs on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("n_registers", "n_contexts", "most_warps", "expected"),
    [
        (64, 16, 1000, 4 * 32),
        (128, 16, 1000, 4 * 16),
        (157, 16, 1000, 4 * 12),
        (255, 16, 1000, 4 * 8),
        (128, 520, 1000, 4 * 6),  # The widest window runs out of shared memory first.
        (128, 16, 10, 10),
    ],
)
def test_the_grid_and_the_damping_follow_the_warps_that_the_card_holds(
    new_card: ModuleType,
    monkeypatch: pytest.MonkeyPatch,
    n_registers: int,
    n_contexts: int,
    most_warps: int,
    expected: int,
) -> None:
    launch = Mock()
    monkeypatch.setattr(new_card.RawKernel, "num_regs", n_registers)
    monkeypatch.setattr(new_card.RawKernel, "__call__", launch)
    method = KernelSettings("", 16, 5, "sigmoid", 2, 0.2, False, "adagrad", 0, 0, 1, 1, None, 2, 1)
    trainer = tiles.TileTrainer(method, most_warps, np.ones(1), None, n_contexts, 16, has_extras=False)
    rows = Held(new_card.zeros((1, 16), np.float32))
    trainer.train(walks.Tiles.empty(2000, 8, 16), rows, rows, tiles.SlotArrays(), 0.1, None)

    grid, _, values = launch.call_args.args
    given = dict(zip(runtime._declaration("tiles.cu", "train")[1], values, strict=True))
    n_targets = n_contexts + 16
    assert grid == (expected,)
    assert given["damping"].get() == pytest.approx([4 / ((expected - 1) * n_targets)])
    assert given["scratch"].size == expected * 2 * (8 + n_targets) * 32


def test_a_kernel_that_the_card_has_no_room_for_is_still_launched(
    new_card: ModuleType, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(new_card.cuda.driver, "occupancyMaxActiveBlocksPerMultiprocessor", Mock(return_value=0))
    error = new_card.cuda.driver.CUDADriverError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")
    launch = new_card.RawKernel.__call__

    def refuse_the_trainer(kernel: Any, *arguments: Any, **options: Any) -> None:
        if kernel._name == "train":
            raise error
        launch(kernel, *arguments, **options)

    monkeypatch.setattr(new_card.RawKernel, "__call__", refuse_the_trainer)
    with pytest.raises(pglite.PgliteError, match="LAUNCH_OUT_OF_RESOURCES"):
        USES["training"]()


def test_a_table_refuses_a_call_while_another_card_is_current(card, monkeypatch):
    (table := pglite.SparseTable(2, device=card)).pull([1])
    keys = table.keys()
    monkeypatch.setattr(runtime.cupy().cuda.runtime, "getDevice", lambda: 1)
    with pytest.raises(ValueError, match=r"cupy\.cuda\.Device\(0\)"):
        table.has(keys)


def test_a_hub_in_every_tile_does_not_blow_up_with_many_warps(card, monkeypatch):
    monkeypatch.setattr(tiles, "_NODES_PER_WARP", 8)
    monkeypatch.setattr(gpu, "_LEAST_TILES", 1)
    star = {"source": np.arange(2, 1000), "target": np.arange(2, 1000) % 2}
    for device in ("cpu", card):
        pglite.train(star, device, device=device, **QUICK | {"walks": 8, "walk_length": 8, "lr": 0.1})
    assert report_of(card)["loss"][0] < 1.3 * report_of("cpu")["loss"][0]


def test_another_librarys_tensor_comes_in_through_dlpack(card):
    class Tensor:
        def __init__(self, values):
            array = runtime.cupy().asarray(np.array(values))
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    table = pglite.SparseTable(1, "sgd", lr=1, init_range=0, device=card)
    table.pull(Tensor([3, 4]))
    table.push(Tensor([4, 4]), Tensor([[1.0], [2.0]]))
    assert table.pull_pooled(pglite.LoDTensor(Tensor([3, 4]), [Tensor([0, 1, 2])])).tolist() == [[0], [-3]]
    assert pglite.lod.unzip(Tensor([1, 2, 3]), Tensor([0, 1, 3]), 2).tolist() == [[1, 0], [2, 3]]
    with pytest.raises(ValueError, match="negative"):
        table.pull(Tensor([-1]))


@pytest.mark.parametrize("card", ["gpu"], indirect=True)
def test_torch_shares_a_tables_results(card):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    table, keys = pglite.SparseTable(4, "sgd", lr=1, device=card), torch.arange(9, device="cuda")
    table.push(keys, torch.from_dlpack(table.pull(keys)))
    assert not torch.from_dlpack(table.pull(keys)).any()
