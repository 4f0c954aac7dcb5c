"""Rules of the code's own shape."""

import ast
import subprocess
import sys
from collections import Counter

from support import DATA, QUICK, ROOT


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "pglite").rglob("*.py*") if path.suffix != ".pyc"]
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_run_on_threads_imports_no_other_backend():
    program = f"import sys, pglite; pglite.train({str(DATA / 'edges.tsv')!r}, **{QUICK}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "pglite.backends.threads" in modules
    assert not {"pglite.backends.cuda", "pglite.backends.ray", "cupy", "ray"} & set(modules)


def test_no_folder_holds_much_more_than_a_screen_of_files():
    sources = [path for top in ("pglite", "pyx", "tests") for path in (ROOT / top).rglob("*.py*")]
    counts = Counter(path.parent for path in sources if path.suffix != ".pyc" and path.stem != "__init__")
    assert [folder for folder, count in counts.items() if count > 22] == []
