"""Where a set can be read in several ways, the flags for each way, and what it would give."""

import shlex

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.deciding import name_groups
from cdfsl_bench.data.layouts import read_layout
from cdfsl_bench.data.layouts.listing import UnclearError
from cdfsl_bench.data.likeness import linked
from cdfsl_bench.data.locating import open_place
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import some

_MOST_CHOICES = 12


def with_answers(error: UnclearError, data: Data, workdir: Workdir) -> UnclearError:
    """Each choice is tried, so only those that work are offered."""
    answers: dict[object, str] = {}
    for choice in error.choices[:_MOST_CHOICES]:
        try:
            with open_place(data.replace(**choice), workdir, every_split=False) as (_, place):
                entries = read_layout(place).entries
                classes = sorted({entry.label for entry in entries})
                if not 1 < len(classes) < len(entries) or place.tree.stamp(entries[0].path) is None:
                    continue
                groups = linked(name_groups(entries, place.lineups)[0])
        except InputError:
            continue
        words = [each for key, value in choice.items() for each in (f"--{key.replace('_', '-')}", value)]
        gives = f"{len(classes):,} classes ({some(classes)}), {len(entries):,} images in {groups.max() + 1:,} groups"
        outcome = tuple((entry.path, entry.label) for entry in entries), groups.tobytes()
        answers.setdefault(
            outcome, f"  {shlex.join(word for word in words if word != '--data')}\n      {gives}"
        )
    heading = ["Use one of these (in a sweep file, a flag is a key beside `data`):"] if answers else []
    return type(error)("\n".join([str(error), *heading, *answers.values()]))
