"""Chooses the columns that describe an edge, from the profiles of those that its ends have left."""

import re

from pglite.loaders.reading import names
from pglite.loaders.reading.choice import TYPE_ROLES, Choice
from pglite.loaders.reading.profiles import DISLIKES, LIKES, STARS, Profile
from pglite.loaders.report import Refusal, TrainingAdvice
from pglite.options.inputs import InputOptions

_OWN_RATING = re.compile(r"(my|user|review|star)?(rating|stars)|overall")
_ANY_WORDS = ("label", "feedback", "sentiment")
_GEPHI_TYPES = {b"Directed", b"Undirected"}
_STARS = re.compile(STARS.encode())
_OTHER_DATES = re.compile(r"birth|dob|release|publi|regist|signup|join|expir|due")


def likeliest(role: str, choice: Choice, options: InputOptions) -> Profile | None:
    free = choice.free
    weights = [choice.roles["weight"]] if "weight" in choice.roles else []
    # Without a header, only the first column after the ids may be a verdict or a rating.
    judging = [each for place, each in enumerate(weights + free) if each.name is not None or not place]
    if role in TYPE_ROLES:
        end = choice.roles[role.removesuffix("_type")].name or ""
        likely = [
            each for each in choice.profiles if names.names_types_of(each.name or "", end, TYPE_ROLES.index(role))
        ]
    elif role == "time":
        likely = sorted(filter(_holds_times, free), key=lambda each: each.meaning != "time")
    elif role == "relation":
        likely = [each for each in free if each.meaning == "relation" and each.kind in ("text", "integer")]
        if likely and likely[0].distinct <= _GEPHI_TYPES:
            # Gephi's column of types says how to draw an edge, and its label says what the edge is.
            labels = [each for each in free if each.name == "Label" and each.kind == "text" and not each.is_unique]
            likely = likely[1:] + labels
        likely += [each for each in free if _holds_relations(each, choice)]
    elif role == "weight":
        likely = [_only_weights(choice, "--weighted")]
    elif role == "verdict":
        likely = [each for each in judging if each not in choice.roles.values() and holds_verdicts(each)]
    elif options.min_weight is not None:
        # Beside ratings that cannot be read, the option says that all rows are likes.
        is_confirmed = not likely_weights(choice) and any(map(_is_unreadable, free))
        likely = weights or ([] if is_confirmed else [_only_weights(choice, "--min-weight")])
    else:
        likely = [*_only_scale(judging, choice), *weights]
        likely += [each for each in free if each.meaning == "weight" and each.is_numeric]
        likely += [each for each in free if names.names_a_quantity(each.name or "") and each.is_numeric]
    return likely[0] if likely else None


def likely_weights(choice: Choice) -> list[Profile]:
    """The free columns that could hold weights. If names single some out, only those."""
    numeric = [each for each in choice.free if each.is_numeric or each.kind == "verdict"]
    for meanings in (["weight"], ["rating", "amount"], ["verdict"]):
        if named := [each for each in numeric if each.meaning in meanings]:
            return named
    after_ends = choice.profiles[max(map(choice.profiles.index, choice.ends)) :]
    unexplained = [each for each in numeric if each.meaning in (None, "attribute") and not (each.strength or each.unit)]
    return [each for each in unexplained if (each.kind == "real" or each in after_ends) and not each.is_partition]


def is_scale(profile: Profile) -> bool:
    """Whether the column holds ratings. Unlike counts, stars stop at 5 or 10, and many are in the upper half."""
    if profile.meaning == "rating" or not re.fullmatch(
        ".*score|rate|grade|ratingvalue", names.plain(profile.name or "score")
    ):
        return profile.meaning == "rating"
    halves = [2 * number for number in profile.numbers]
    top = max(halves, default=0)
    are_stars = top in (10, 20) and all(half > 0 and half.is_integer() for half in halves)
    return are_stars and 3 * sum(2 * half > top for half in halves) >= len(halves)


def holds_verdicts(profile: Profile) -> bool:
    """A column such as `verified` says yes or no too, so a named one needs the name or the words of a verdict."""
    if profile.kind == "verdict":
        says_like = any(value.lower().decode() in (*LIKES, *DISLIKES) for value in profile.distinct)
        return says_like or profile.name is None or profile.meaning in ("verdict", "rating")
    signs = set(profile.numbers)
    is_meant = profile.meaning == "verdict" or (profile.name is None and len(signs) > 1)
    return is_meant and profile.is_numeric and signs <= {-1, 0, 1}


def _only_scale(profiles: list[Profile], choice: Choice) -> list[Profile]:
    scales = [
        each for each in profiles if is_scale(each) and (each.is_numeric or _STARS.match(b"".join(each.values[:1])))
    ]
    if any(names.names_predicates(each.name or "") for each in choice.profiles):
        scales = [each for each in scales if each.meaning == "rating"]  # The score of a fact is its evidence.
    own = [each for each in scales if _OWN_RATING.fullmatch(names.plain(each.name or ""))]
    if len(own or scales) > 1:
        flags = " or ".join(choice.as_flag(*choice.ends, each) for each in scales[:3])
        raise Refusal("ambiguous", "expected one column of ratings, found several", advice=f"pass {flags}")
    for each in filter(_is_unreadable, [] if scales else profiles):
        found = names.listed_names([value.decode() for value in sorted(each.distinct)])
        mend = "write them as true and false"
        advice = TrainingAdvice(f"{mend}, or pass --min-weight 0 to take all rows for likes", mend)
        raise Refusal("ambiguous", f"expected verdicts in column {choice.label(each)!r}, found {found}", advice=advice)
    return own or scales


def _is_unreadable(profile: Profile) -> bool:
    """Whether a column is named as a verdict, but has a few unknown words. A label may have any."""
    is_named = profile.meaning in ("rating", "verdict") and names.plain(profile.name or "") not in _ANY_WORDS
    return is_named and profile.kind == "text" and 1 < len(profile.distinct) < 4


def _only_weights(choice: Choice, flag: str) -> Profile:
    likely = likely_weights(choice)
    if len(likely) > 1 and likely[0].name is not None:
        flags = " or ".join(choice.as_flag(*choice.ends, each) for each in likely[:3])
        raise Refusal("ambiguous", f"expected one column of weights ({flag}), found several", advice=f"pass {flags}")
    after_ends = choice.profiles[max(map(choice.profiles.index, choice.ends)) :]
    others = [each for each in after_ends if not each.is_partition and each not in choice.roles.values()]
    if likely or (others and others[0].kind in ("text", "empty") and others[0].meaning != "relation"):
        return (likely or others)[0]  # If its cells are no numbers, each row says so.
    found = f"none among {len(choice.profiles)} columns"
    advice = ""
    if others and others[0].is_numeric:
        what = "a timestamp" if others[0].unit or others[0].meaning in ("time", "period") else "an id"
        advice = f"if it is the weight, pass {choice.as_flag(*choice.ends, others[0])}"
        found = f"only column {choice.label(others[0])!r}, which looks like {what}"
    raise Refusal("columns", f"expected a column of weights ({flag}), found {found}", advice=advice)


def _holds_times(profile: Profile) -> bool:
    if profile.kind == "date":
        return not _OTHER_DATES.search(names.plain(profile.name or "")) and bool(profile.time_forms)
    is_unexplained = profile.meaning in (None, "period") and not profile.strength
    return profile.is_numeric and (profile.meaning == "time" or (is_unexplained and profile.unit is not None))


def _holds_relations(profile: Profile, choice: Choice) -> bool:
    """Whether a few values stand between the ends, or in a file without a header a few words beside them."""
    if profile.meaning or profile.strength or names.plain(profile.name or "").endswith(("name", "title")):
        return False
    place = choice.profiles.index(profile)
    first, last = sorted(map(choice.profiles.index, choice.ends))
    is_between = first + 1 == place == last - 1 and profile.kind in ("text", "integer") and not profile.unit
    is_beside = profile.name is None and (place > last or place == first - 1 == 0) and profile.kind == "text"
    return (is_between or is_beside) and len(profile.distinct) < max(len(each.distinct) for each in choice.ends)
