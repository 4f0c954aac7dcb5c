"""The facts that `pglite info` prints."""

import platform
from pathlib import Path

import numpy as np
import pyarrow as pa

import pglite
from pglite._core.index import MAX_ROWS
from pglite._core.parsing.text import Limit
from pglite._support import machine
from pglite.errors import quoted
from pglite.model import store
from pglite.model.manifest import VERSION
from pglite.training.simd import chosen_kernel

_KERNELS = {
    "avx512": "avx512 (AVX-512, chosen at run time)",
    "avx2": "avx2 (AVX2 and FMA, chosen at run time)",
    "portable": "portable (128-bit vectors, any CPU)",
}


def about_installation() -> dict[str, object]:
    return {
        "pglite": pglite.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "libraries": f"Python {platform.python_version()}, numpy {np.__version__}, pyarrow {pa.__version__}",
        "kernel": _KERNELS[chosen_kernel()],
        "threads": f"{machine.thread_count(None)} (native threads; OpenMP is not used)",
        "free memory": machine.size(machine.free_memory()),
        "model format": VERSION,
        "limits": (
            f"{MAX_ROWS:,} nodes, edges as memory allows, "
            f"{Limit.MAX_ID_BYTES:,} bytes an id, {Limit.MAX_LINE_BYTES:,} bytes a line"
        ),
    }


def about_model(output: Path) -> dict[str, object]:
    stored = store.open_model(output)
    stored.files.verify()
    manifest = stored.manifest
    facts: dict[str, object] = {"model format": manifest.version, "nodes": f"{sum(manifest.statuses.values()):,}"}
    for status, count in manifest.statuses.items():
        if count:
            facts[f"  {status}"] = f"{count:,}"
    facts["dim"] = manifest.recipe.dim
    facts["run"] = manifest.fingerprint.run
    facts["task"] = manifest.recipe.task
    facts["method"] = manifest.method.name
    for stage in manifest.stages:
        facts |= stage.facts()
    for name, width in manifest.recipe.floats.items():
        facts[f"float feature {quoted(name)}"] = f"{width:,} wide"
    for space in manifest.spaces:
        facts[f"{space.kind} {quoted(space.name)}"] = f"{space.n_keys:,} {space.id_type} keys"
    n_bytes = sum(stamp.size for stamp in manifest.files.values())
    facts["files"] = f"{len(manifest.files)}, {n_bytes:,} bytes, checksums verified"
    return facts
