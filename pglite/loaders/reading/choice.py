"""The role of each column of an edge file, and the roles that options give."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from pglite.errors import quoted, spelled_out
from pglite.loaders.inputs import EdgeInput
from pglite.loaders.reading.names import listed_names
from pglite.loaders.reading.profiles import Profile
from pglite.loaders.reading.schema import Column, EndTypes
from pglite.loaders.report import Refusal

ENDS = ("source", "target")
TYPE_ROLES = ("source_type", "target_type")

_LONGEST_LABEL = 60


@dataclass
class Choice:
    """The column of each role: the ends, their types, weight, time, relation, verdict and rating."""

    profiles: Sequence[Profile]
    roles: dict[str, Profile]
    types: EndTypes = (None, None)  # The names of the ends, or an earlier reading, give these.

    @property
    def places(self) -> dict[str, int]:
        return {role: self.profiles.index(profile) for role, profile in self.roles.items()}

    @property
    def ends(self) -> tuple[Profile, Profile]:
        return self.roles["source"], self.roles["target"]

    @property
    def end_names(self) -> tuple[str, str]:
        """They are empty in a file without a header."""
        return self.roles["source"].name or "", self.roles["target"].name or ""

    @property
    def free(self) -> list[Profile]:
        return [each for each in self.profiles if each not in self.roles.values() and each.kind != "empty"]

    @property
    def list_role(self) -> str | None:
        """The end whose cells hold lists of ids, if either's do."""
        return next((end for end in ENDS[::-1] if self.roles[end].kind == "list"), None)

    def label(self, profile: Profile) -> str | int:
        """What a message calls the column: its name, or else its position from 1."""
        return (profile.name or "")[:_LONGEST_LABEL] or self.profiles.index(profile) + 1

    def columns(self) -> dict[str, Column]:
        return {role: Column(place + 1, self.roles[role].name) for role, place in self.places.items()}

    def as_flag(self, *columns: Profile, unlike: str | None = None) -> str:
        """The flag that chooses these columns, as a shell takes it. Its value is another than `unlike`."""
        words = [each.name or "" for each in columns]
        are_plain = all(re.fullmatch(rf"(?!\d+$)[^,]{{1,{_LONGEST_LABEL}}}", word) for word in words)
        if not are_plain or ",".join(words) == unlike or spelled_out(words) != str(words):
            words = [str(self.profiles.index(each) + 1) for each in columns]
        return f"--columns {shlex.quote(','.join(words))}"


def given_roles(profiles: Sequence[Profile], source: EdgeInput) -> dict[str, Profile]:
    options = source.options
    words = [] if options.columns is None else options.columns.split(",")
    column_roles = (*ENDS, "weight" if options.weighted else "rating")
    given = [("--columns", role, word.strip()) for role, word in zip(column_roles, words, strict=False)]
    roles: dict[str, Profile] = {}
    for flag, role, word in given + source.single_columns():
        profile = _find(word, profiles)
        if profile is None and source.is_one_of_several and flag != "--columns":
            continue
        if profile is None:
            named = [each.name for each in profiles if each.name]
            others = f", or one of {listed_names(named)}" if named else " (the file has no header)"
            expected = f"{flag} to give a position from 1 to {len(profiles)}{others}"
            raise Refusal("columns", f"expected {expected}, found {quoted(word)}")
        if any((each is profile) != (other_role == role) for other_role, each in roles.items()):
            raise Refusal("columns", f"expected each role to have one column of its own, found {flag} {quoted(word)}")
        roles[role] = profile
    return roles


def _find(word: str, profiles: Sequence[Profile]) -> Profile | None:
    """The column that a word gives: by position, by exact name, or by name in any case."""
    if re.fullmatch(r"[0-9]{1,9}", word) and 1 <= int(word) <= len(profiles):
        return profiles[int(word) - 1]
    matches = [each for each in profiles if each.name == word]
    matches = matches or [each for each in profiles if each.name and each.name.lower() == word.lower()]
    return matches[0] if len(matches) == 1 else None
