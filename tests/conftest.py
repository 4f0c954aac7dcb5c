from pathlib import Path

import pytest

from pglite._core.skipgram import KERNELS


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


@pytest.fixture(params=["avx2", "portable"])
def kernel(request, monkeypatch):
    if request.param not in KERNELS:
        pytest.skip(f"this CPU does not run the {request.param} kernel")
    monkeypatch.setenv("PGLITE_KERNEL", request.param)
    return request.param
