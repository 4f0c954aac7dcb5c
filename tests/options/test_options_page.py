"""The page of options says what the declarations say."""

import re

import pytest
from support import ROOT

from pglite.methods.choice import train_options
from pglite.options.declaration import flag

PAGE = (ROOT / "docs/reference/options.md").read_text()
ROWS = [re.split(r"(?<!\\)\|", line)[1:-1] for line in PAGE.splitlines() if line.startswith("| `--")]
CELLS = {name.replace("--no-", "--"): row for row in ROWS for name in re.findall(r"--[a-z-]+", row[0])}


def numbers_in(text):
    text = text.replace("2^63 - 1", str(2**63 - 1))
    return [float(number.replace(",", "")) for number in re.findall(r"\d(?:[\d,]*\d)?(?:\.\d+)?(?:e-?\d+)?", text)]


def test_the_page_has_a_row_for_every_option_and_no_other():
    assert CELLS.keys() == set(map(flag, train_options()))


@pytest.mark.parametrize(("name", "declared"), train_options().items(), ids=list(train_options()))
def test_a_row_has_the_default_and_the_values(name, declared):
    _, default, *values, _ = (cell.strip() for cell in CELLS[flag(name)])
    if isinstance(declared.default, bool):
        assert default == "off"
    elif isinstance(declared.default, str):
        assert default.strip("`") == declared.default
    elif declared.default is not None:
        assert numbers_in(default) == [declared.default]
    else:
        assert not re.fullmatch(r"[\d.]+", default)
    if values and declared.within is not None:
        assert numbers_in(values[0]) == pytest.approx(declared.within)
    choices = getattr(declared.value_type, "values", ())
    if "optimizer" not in name:  # Those rows link to the table of optimizers.
        assert all(str(choice) in "".join(CELLS[flag(name)]) for choice in choices)
