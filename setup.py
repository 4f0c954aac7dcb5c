"""Compiles pyx/ into pglite._core. The package's metadata is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

DEBUG = os.environ.get("PGLITE_DEBUG") == "1"  # symbols and bounds checks
VECTORIZE = ["-fopenmp-simd", "-fno-math-errno"]  # marked sums, and square roots. Neither needs a runtime.

sources = sorted(Path("pyx/pglite/_core").rglob("*.pyx"))
if not sources:  # otherwise the wheel would build, with no compiled code in it
    raise SystemExit("no Cython sources found under pyx/")

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts[1:]),
        [str(source)],
        include_dirs=["pyx/include"],
        depends=sorted(str(header) for header in Path("pyx/include").glob("*.h")),
        extra_compile_args=[*VECTORIZE, *(["-O1", "-g"] if DEBUG else ["-O3", "-g0"])],
    )
    for source in sources
]
setup(
    ext_modules=cythonize(
        extensions,
        include_path=["pyx"],
        build_dir="build/cython-debug" if DEBUG else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": DEBUG,
            "initializedcheck": DEBUG,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
