"""Chooses the instruction set of the trainers' kernels."""

import os

from pglite._core.kernels.skipgram import KERNELS
from pglite.errors import ConfigError, quoted


def chosen_kernel() -> str:
    """The fastest kernel that this CPU runs, unless PGLITE_KERNEL names another."""
    name = os.environ.get("PGLITE_KERNEL") or KERNELS[0]
    if name not in KERNELS:
        raise ConfigError(f"PGLITE_KERNEL: expected {' or '.join(KERNELS)} on this CPU, found {quoted(name)}")
    return name
