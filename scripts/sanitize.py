"""Runs the tests of the compiled modules under AddressSanitizer and UndefinedBehaviorSanitizer.

python scripts/sanitize.py [PYTEST_ARGUMENT ...]

The tests run on a temporary copy of the package. Its instrumented modules are kept in build/, and building them needs
Linux, GCC, Cython and setuptools. Test files among the arguments replace the usual ones. A sanitizer's report is
printed, and fails the run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FLAGS = [
    "-fsanitize=address,undefined,float-cast-overflow",  # GCC's `undefined` leaves the last one out.
    "-fno-sanitize-recover=all",
    # CPython passes -fwrapv or -fno-strict-overflow to extensions, and either turns off the checks for overflow.
    "-fno-wrapv",
    "-fstrict-overflow",
    "-fno-var-tracking",  # Only a debugger needs it, and it slows the build.
]
# These test files run each compiled module. A test checks that no module is missing.
SUITES = {
    "alias": ["walks"],
    "buckets": ["disk"],
    "cell_parser": ["edge_formats", "parser_properties"],
    "clocks": ["times"],
    "csr": ["adjacency", "graph_library", "typed"],
    "decimals": ["pglbox"],
    "edge_hashes": ["eval"],
    "edge_parser": ["edge_files", "edge_formats", "parser_properties"],
    "factors": ["features"],
    "file_rows": ["disk", "disk_storage"],
    "gnn": ["gnn_math", "gnn"],
    "index": ["sparse_table"],
    "json_outline": ["arrow_sources"],
    "neighbor_draws": ["neighbor_sampling", "gnn_math", "gnn"],
    "node_parser": ["node_files", "parser_properties"],
    "optimizers": ["optimizers"],
    "pair_sets": ["adjacency", "lists"],
    "pairs": ["graph_library"],
    "entries": ["histories", "serving"],
    "events": ["histories", "time_cut"],
    "histories": ["histories"],
    "propagation": ["propagation", "bfloat16"],
    "ranking": ["large_searches", "neighbors_and_export", "recommend", "eval"],
    "relations": ["relation_kernels", "relation_queries"],
    "row_buffer": ["row_buffer"],
    "row_store": ["sparse_table", "precision", "bfloat16"],
    "skipgram": ["kernel", "losses", "train", "typed", "precision", "bfloat16"],
    "smoothing": ["smoothing", "features", "bfloat16", "disk"],
    "spans": ["lod"],
    "string_index": ["string_ids"],
    "text": ["edge_files", "node_files", "edge_formats", "fuzzed_inputs", "vanishing_rows"],
    "walks": ["walks", "typed"],
}
# Tests with one of these in their names are left out.
LEFT_OUT = [
    # These run no code that is built here.
    *("emulated", "gpu"),
    # These spend their time in scikit-learn, or in starting Python.
    *("page", "picture", "labels_as_people", "several_labels", "need_the_extra"),
    # These train for long, with kernels that shorter tests run too.
    *("planted_groups", "add_up", "do_not_spoil", "resumed_run_ends", "keeps_its_quality"),
]


def build() -> Path:
    """Compiles the modules whose sources have changed since the last run. Returns the folder that holds them all."""
    flags = " ".join(FLAGS)
    # setuptools notices a change in the sources, but not in the flags or in the set of modules.
    recipe = repr((flags, (ROOT / "setup.py").read_text(), sorted(path.name for path in ROOT.glob("pyx/**/*.pyx"))))
    folder = ROOT / f"build/sanitize-{zlib.crc32(recipe.encode()):08x}"
    env = os.environ | {"CFLAGS": flags, "LDFLAGS": flags, "PGLITE_DEBUG": "1"}
    print("Building the instrumented modules, which takes a few minutes the first time", flush=True)
    command = [sys.executable, "setup.py", "-q", "build_ext", f"--build-lib={folder}", f"--build-temp={folder}/objects"]
    # Cython prints a hint for every bounds check, so the output is shown only after a failure.
    done = subprocess.run(command, cwd=ROOT, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.exit(f"{done.stdout}\nThe instrumented build failed")
    return folder / "pglite/_core"


@contextmanager
def instrumented_copy() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder).resolve()
        for name in ("pglite", "pyx", "tests", "data", "docs", "scripts"):
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, copy)
        shutil.copytree(build(), copy / "pglite/_core", dirs_exist_ok=True)
        yield copy


def run_python(copy: Path, arguments: list[str]) -> int:
    """Runs Python on an instrumented copy. Returns its exit status, or 1 if any of its processes left a report."""
    # Without libstdc++ loaded from the start, ASan cannot pass on pyarrow's exceptions.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # Reports go to files, since a test may swallow a child's output or expect it to fail. GCC's UBSan writes only to
    # stderr, so it is told to abort, and ASan then files the stack.
    log = f"log_path={copy / 'sanitizer-report'}"
    env = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": f"{log}:handle_abort=1:detect_leaks=0",
        "UBSAN_OPTIONS": f"{log}:abort_on_error=1",
        # Python's and Arrow's own allocators would hide the ends of their blocks from ASan.
        "PYTHONMALLOC": "malloc",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONDONTWRITEBYTECODE": "",  # Otherwise every child would compile the package again.
        "PYTHONPATH": f"{copy}:{copy / 'scripts'}",
    }
    status = subprocess.run([sys.executable, *arguments], cwd=copy, env=env).returncode
    reports = sorted(copy.glob("sanitizer-report.*"))
    for report in reports:
        print(report.read_text(errors="replace"), file=sys.stderr)
    return 1 if reports else status


def run_tests(copy: Path, arguments: list[str]) -> int:
    wanted = {f"test_{name}" for names in SUITES.values() for name in names}
    paths = " ".join(sorted(str(path.relative_to(copy)) for path in copy.glob("tests/**/*.py") if path.stem in wanted))
    chosen = " and ".join(f"not {words}" for words in LEFT_OUT)
    # pytest's usual capture takes over stderr's descriptor, and would lose UBSan's message with the process.
    options = ["--capture=sys", "-o", f"testpaths={paths}", "-k", chosen]
    return run_python(copy, ["-m", "pytest", *options, *arguments])


if __name__ == "__main__":
    with instrumented_copy() as copy:
        sys.exit(run_tests(copy, sys.argv[1:]))
