"""The devices that one suite runs on: the CPU, a GPU, and the CUDA code on an emulated one."""

import functools
import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from pglite import ConfigError, LoDTensor, SparseTable
from pglite.cuda import runtime

EMULATOR = Path(__file__).with_name("emulator")
CARDS = ["emulated", "gpu"]


@functools.cache
def emulated(name):
    spec = importlib.util.spec_from_file_location(name, EMULATOR / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@functools.cache
def why_no_gpu():
    try:
        runtime.require_gpu()
    except ConfigError:
        return "no GPU, or no cupy"
    return None


def use(name, monkeypatch):
    """The value for `device`. Skips the test if this machine cannot give it."""
    if name == "gpu" and (reason := why_no_gpu()):
        pytest.skip(reason)
    if name == "emulated":
        if not shutil.which("g++") or sys.platform != "linux":
            pytest.skip("the emulator needs g++ on Linux")
        for module in ("cupy", "cupyx"):
            monkeypatch.setitem(sys.modules, module, emulated(module))
    return "cpu" if name == "cpu" else "cuda"


def put(device, value):
    """Arrays and tensors go to the device. Anything else stays as it is."""
    if isinstance(value, LoDTensor):
        return LoDTensor(put(device, value.values), value.lod)
    return runtime.cupy().asarray(value) if device == "cuda" and type(value) is np.ndarray else value


def fetch(device, value):
    """The inverse of put, for a result that must lie on the device."""
    if isinstance(value, tuple):
        return tuple(fetch(device, each) for each in value)
    if isinstance(value, LoDTensor):
        return LoDTensor(fetch(device, value.values), value.lod)
    assert device == "cpu" or not isinstance(value, np.ndarray)
    return runtime.on_host(value)


class Through:
    """Calls a table's or a module's functions with arrays on a device, and gives their results on the host."""

    def __init__(self, device, inner):
        vars(self).update(device=device, inner=inner)

    def __getattr__(self, name):
        if not callable(found := getattr(self.inner, name)):
            return found
        return lambda *given, **named: fetch(self.device, found(*(put(self.device, each) for each in given), **named))

    def __setattr__(self, name, value):
        setattr(self.inner, name, value)

    def __len__(self):
        return len(self.inner)


def table_on(device, *arguments, **options):
    return Through(device, SparseTable(*arguments, **options, device=device))


def load_on(device, *arguments):
    return Through(device, SparseTable.load(*arguments, device=device))
