"""Runs the tests of the compiled modules under AddressSanitizer and UndefinedBehaviorSanitizer.

python scripts/sanitize.py [PYTEST_ARGUMENT ...]

Builds an instrumented copy of the package in a temporary folder, which needs Linux, GCC, Cython and setuptools. Test
files among the arguments replace the usual ones. A sanitizer's report is printed, and fails the run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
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
]
SUITES = [
    *("kernel", "losses", "optimizers", "walks", "smoothing", "adjacency", "graph_library"),
    *("sparse_table", "row_buffer", "transit", "lod"),
    *("edge_files", "node_files", "input_cases", "parser_properties", "pglbox"),
    *("eval", "neighbors_and_export", "train", "typed", "propagation", "recommend"),
    *("edge_formats", "string_ids", "precision", "neighbor_sampling", "gnn_math"),
]


@contextmanager
def instrumented_copy() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder).resolve()
        for name in ("pglite", "pyx", "tests", "data", "docs", "scripts"):
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, copy)
        flags = " ".join(FLAGS)
        env = os.environ | {"CFLAGS": flags, "LDFLAGS": flags, "PGLITE_DEBUG": "1"}
        print("Building an instrumented copy, which takes a few minutes", flush=True)
        command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        # Cython prints a hint for every bounds check, so the output is shown only after a failure.
        build = subprocess.run(command, cwd=copy, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if build.returncode:
            sys.exit(f"{build.stdout}\nThe instrumented build failed")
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
        "PYTHONPATH": f"{copy}:{copy / 'scripts'}",
    }
    status = subprocess.run([sys.executable, *arguments], cwd=copy, env=env).returncode
    reports = sorted(copy.glob("sanitizer-report.*"))
    for report in reports:
        print(report.read_text(errors="replace"), file=sys.stderr)
    return 1 if reports else status


def run_tests(copy: Path, arguments: list[str]) -> int:
    paths = " ".join(f"tests/test_{name}.py" for name in SUITES)
    # pytest's usual capture takes over stderr's descriptor, and would lose UBSan's message with the process.
    options = ["--capture=sys", "-o", f"testpaths={paths}", "-k", "not emulated and not gpu"]
    return run_python(copy, ["-m", "pytest", *options, *arguments])


if __name__ == "__main__":
    with instrumented_copy() as copy:
        sys.exit(run_tests(copy, sys.argv[1:]))
