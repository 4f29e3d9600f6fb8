"""The patterns that a tree may be read by, for the user to choose among."""

from collections import Counter
from collections.abc import Iterator

from cdfsl_bench.data.layouts.listing import split_within

Folders = tuple[str, ...]


def possible_patterns(images: list[str]) -> list[dict[str, str]]:
    folders = Counter(tuple(name.split("/")[:-1]) for name in images)
    if len(folders) == 1:
        return [{"pattern": f"**/{{label}}{rest}"} for rest in ("_*", "_*_*", "-*", " *", ".*.*")]
    depths = Counter(map(len, folders.elements()))
    patterns = [
        pattern
        for depth, _ in depths.most_common(2)
        for pattern in _at_one_depth([each for each in folders if len(each) == depth], len(depths) > 1)
    ]
    return [{"pattern": pattern} for pattern in dict.fromkeys(patterns)]


def _at_one_depth(folders: list[Folders], has_other_depths: bool) -> Iterator[str]:
    levels = [set(names) for names in zip(*folders, strict=True)]
    splits = {at: "{split}" for at, names in enumerate(levels) if all(map(split_within, names))}
    varying = [at for at, names in enumerate(levels) if len(names) > 1 and at not in splits]

    def pattern(fields: dict[int, str]) -> str:
        fields = splits | fields
        return "/".join([*(fields.get(at, "*") for at in range(max(fields) + 1)), "**"])

    for at in varying:
        yield pattern({at: "{label}"})
        for lower in (each for each in varying if each > at):
            # A name that recurs under several folders is a part of a class's name, sooner than a patient.
            recurs = len({(each[at], each[lower]) for each in folders}) > len(levels[lower])
            yield pattern({at: "{label}", lower: "{label}" if recurs else "{group}"})
        if has_other_depths:
            yield "/".join([*(splits.get(upper, "*") for upper in range(at)), "{label**}", "*"])
