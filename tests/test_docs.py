"""The tutorial's commands print what it shows, those of the guides run, and the links in the docs lead somewhere."""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import COMMAND, DATA, ROOT, needs_torch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
TORCH_GUIDE = ROOT / "docs/guides/your-own-model.md"
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"\d+\.\d+")
N_GROUPS = 6  # In the sample graph, a node's planted group is its id modulo this.


def steps_of(page):
    """Each `sh` or `python` block with the `text` block that follows it, or with "" if none does."""
    steps = []
    for language, text in FENCED_BLOCK.findall(page.read_text()):
        if language == "sh":
            steps.append((text, ""))
        elif language == "python":
            steps.append((f"python - <<'END'\n{text}END\n", ""))
        elif language == "text":
            steps[-1] = (steps[-1][0], text)
    return steps


def run_in_shell(script):
    """What a terminal would show. `pglite` and `python` are those of the environment that runs the tests."""
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
        timeout=300,
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}"
    return result.stdout


def without_machine_details(output):
    """Drop times, sizes and the progress lines of a slow run. Reduce each neighbour's id to its group."""
    output = re.sub(r"^.*: \d+%, .* left\n", "", output, flags=re.MULTILINE)
    output = re.sub(r" in [\d.]+ s$", " in some seconds", output, flags=re.MULTILINE)
    output = re.sub(r"about \d+ MB", "about some MB", output)
    return re.sub(
        r"^(\d+\t\w+\t)(\d+)\t\w+\t",
        lambda row: f"{row[1]}group {int(row[2]) % N_GROUPS}\t",
        output,
        flags=re.MULTILINE,
    )


def tolerance(line, number):
    """How far a decimal may move between CPUs. A single edge that changes its rank moves a ranking's score by 0.005."""
    if line.startswith("%", number.end()):
        return 1
    return 0.01 if "NDCG" in line else 0.002


def agrees(shown, printed):
    """Words and counts must be equal, and decimals close.

    In the shown output, a line of `...` stands for any lines. Within a line it stands for any text of that line.
    """
    shown = without_machine_details(shown)
    pattern = f"({DECIMAL.pattern})".join(re.escape(piece) for piece in DECIMAL.split(shown))
    pattern = f"\n{pattern}".replace("\n" + re.escape("...\n"), "\n(?:.*\n)+").replace(re.escape("..."), ".*")
    match = re.fullmatch(pattern, "\n" + without_machine_details(printed))
    expected = [
        pytest.approx(float(number[0]), abs=tolerance(line, number))
        for line in shown.splitlines()
        for number in DECIMAL.finditer(line)
    ]
    return match is not None and [float(number) for number in match.groups()] == expected


def test_the_tutorial_prints_what_it_shows():
    shutil.copytree(DATA, "data")
    steps = steps_of(ROOT / "docs/tutorial.md")
    assert steps
    for script, shown in steps:
        printed = run_in_shell(script)
        assert agrees(shown, printed), f"{script}\nThe tutorial shows:\n{shown}\nIt printed:\n{printed}"


@pytest.mark.parametrize(
    ("shown", "printed", "verdict"),
    [
        ("600 nodes, AUC 0.84 in 0.9 s\n", "600 nodes, AUC 0.841 in 12.0 s\n", True),
        ("600 nodes, AUC 0.84\n", "601 nodes, AUC 0.84\n", False),
        ("600 nodes, AUC 0.84\n", "600 nodes, AUC 0.85\n", False),
        ("NDCG 0.205\n", "NDCG 0.210\n", True),
        ("NDCG 0.205\n", "NDCG 0.220\n", False),
        ("drift 0.01; 87.7% stayed\n", "drift 0.01; 87.5% stayed\n", True),
        ("drift 0.01; 87.7% stayed\n", "drift 0.02; 87.7% stayed\n", False),
        ("7\tnode\t121\tnode\t1\t0.98\n", "7\tnode\t127\tnode\t1\t0.98\n", True),
        ("7\tnode\t121\tnode\t1\t0.98\n", "7\tnode\t122\tnode\t1\t0.98\n", False),
        ("first\n...\nlast\n", "first\na\nb\nlast\n", True),
        ("see ...\n", "see out\nwarning\n", False),
        ("done\n", "train: 40%, 0:00:12 left\ndone\n", True),
        ("", "warning\n", False),
    ],
)
def test_only_what_depends_on_the_machine_may_differ(shown, printed, verdict):
    assert agrees(shown, printed) == verdict


@pytest.mark.parametrize("guide", [guide for guide in GUIDES if guide != TORCH_GUIDE], ids=lambda guide: guide.stem)
def test_the_commands_of_a_guide_run(guide):
    shutil.copytree(DATA, "data")
    steps = steps_of(guide)
    assert steps
    for script, _ in steps:
        run_in_shell(script)


@needs_torch
def test_the_example_of_the_pytorch_bridge_learns():
    shutil.copytree(DATA, "data")
    ((program, _),) = steps_of(TORCH_GUIDE)
    assert re.fullmatch(r"loss 0\.0[0-4], 600 rows\n", run_in_shell(program))


def prose_of(page):
    return FENCED_BLOCK.sub("", page.read_text())


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = re.findall(r"\]\(([^)\s]+)\)", prose)
    return [link for link in links if not re.match(r"[a-z]+:", link)]


def anchors_of(page):
    """The anchors that GitHub gives a page's headings."""
    anchors = set()
    seen = Counter()
    for heading in re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    broken = []
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {Path(link.partition("#")[0]) for link in links_of(ROOT / "README.md")}
    assert {page.relative_to(ROOT) for page in PAGES[1:]} <= linked
