"""Refuses files that hold both the training edges and those held out from training."""

import fnmatch
import glob
import os
import re
from collections.abc import Sequence

from pglite.loaders.report import Refusal

_TRAINING = "train"
_SPLIT_WORD = re.compile(r"(train|test|valid|val|dev|eval|holdout|heldout)(?:ing|ation|uation)?(?:set|data)?")


def refuse_mixed_splits(names: Sequence[str]) -> None:
    """`names` are those of one input's files."""
    if len(names) < 2:
        return
    # A folder that all the files lie in tells none of them apart.
    folder = _common_start(names).rpartition("/")[0]
    words = {name: _words(name.removeprefix(folder)) for name in names}
    splits = {name: _split_of(words[name]) for name in names}
    training = [name for name in names if splits[name] == _TRAINING]
    held_out = [name for name in names if splits[name] not in (None, _TRAINING)]
    if not training:
        # Without the word "train", only a name such as test.csv or edges_test.csv beside edges.csv is a sure sign.
        training = [name for name in names if splits[name] is None]
        usual_words = {word for name in training for word in words[name]}
        held_out = [name for name in held_out if set(words[name]) - usual_words == {"test"} and "=test" not in name]
    if not training or not held_out:
        return
    pattern = _pattern(training, folder)
    if any(fnmatch.fnmatchcase(name, pattern) for name in held_out):
        advice = "move it to another folder"
    else:
        advice = f"pass '{pattern}' instead"
    found = f"the {splits[held_out[0]]} split {held_out[0]} beside {training[0]}"
    message = f"expected the edges of one split, found {found}, and training on both would spoil any test"
    raise Refusal("mixed-splits", message, advice=f"{advice}, or list each file in a config")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _split_of(words: Sequence[str]) -> str | None:
    """The last such word counts, as in train_test/test.csv."""
    for word in reversed(words):
        if match := _SPLIT_WORD.fullmatch(word):
            return match[1]
    return None


def _pattern(names: Sequence[str], folder: str) -> str:
    """A path or a pattern for these files, all of which lie below `folder`."""
    if len(names) == 1:
        return names[0]
    paths = [name.split("/") for name in names]
    if len(set(map(len, paths))) > 1:
        return f"{glob.escape(folder) or '.'}/**/*{_TRAINING}*"
    return "/".join(_step_pattern(steps) for steps in zip(*paths, strict=True))


def _step_pattern(steps: Sequence[str]) -> str:
    if len(set(steps)) == 1:
        return glob.escape(steps[0])
    if all(_TRAINING in step for step in steps):
        return f"*{_TRAINING}*"
    # Later parts have other numbers, and must match too.
    return glob.escape(_common_start(steps).rstrip("0123456789")) + "*"


def _common_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071
