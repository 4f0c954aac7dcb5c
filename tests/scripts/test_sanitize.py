import runpy

from support import ROOT


def test_the_sanitizers_have_tests_for_every_compiled_module():
    suites = runpy.run_path(str(ROOT / "scripts/sanitize.py"))["SUITES"]
    assert suites.keys() == {path.stem for path in (ROOT / "pyx/pglite/_core").rglob("*.pyx")}
    assert all(any(ROOT.glob(f"tests/**/test_{name}.py")) for names in suites.values() for name in names)
