from pathlib import Path

import pytest
from devices import CARDS, use

from pglite._core.kernels import skipgram
from pglite._core.kernels.skipgram import KERNELS
from pglite.backends.cuda import single_pass


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write():
    """write(content, name) makes a file in the test's folder, and returns its name."""

    def write(content, name="edges.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture(params=["avx512", "avx2", "portable"])
def kernel(request, monkeypatch):
    if request.param not in KERNELS:
        pytest.skip(f"this CPU does not run the {request.param} kernel")
    monkeypatch.setenv("PGLITE_KERNEL", request.param)
    return request.param


@pytest.fixture(params=["avx512", "avx2", "portable", *CARDS])
def train(request, monkeypatch):
    """The function that trains a pass, with each kernel."""
    if request.param in CARDS:
        use(request.param, monkeypatch)
        return single_pass.train
    if request.param not in KERNELS:
        pytest.skip(f"this CPU does not run the {request.param} kernel")
    return lambda *given: skipgram.train(*given[:3], given[3]._replace(kernel=request.param), given[4])


@pytest.fixture(params=["cpu", *CARDS])
def device(request, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture(params=CARDS)
def card(request, monkeypatch):
    return use(request.param, monkeypatch)
