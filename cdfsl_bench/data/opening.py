"""From what a user typed to an `ImageSet`."""

import hashlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from cdfsl_bench.cache import Cache, Workdir
from cdfsl_bench.data.builtin import BUILTIN
from cdfsl_bench.data.deciding import Finding, name_groups
from cdfsl_bench.data.files import NOT_READ
from cdfsl_bench.data.groups import all_names, group_images
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.layouts import read_layout
from cdfsl_bench.data.layouts.listing import (
    SPLITS,
    UNLABELLED,
    Listed,
    Listing,
    NoClassesError,
    UnclearError,
    class_name,
    split_named,
)
from cdfsl_bench.data.layouts.paths import is_absolute
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.locating import open_place
from cdfsl_bench.data.names import name_classes
from cdfsl_bench.data.origin import Origin
from cdfsl_bench.data.questions import with_answers
from cdfsl_bench.data.scaling import scaling_of
from cdfsl_bench.data.scan import MISSING, Progress, Scanned, digest_of, scan
from cdfsl_bench.data.standards import STANDARDS, recognise
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError

_NAMED_PER_PROBLEM = 10


@dataclass(frozen=True)
class Survey:
    """The readable images of a set, and why each of the others is not."""

    images: ImageSet
    damaged: dict[str, str]
    clues: list[Finding]
    # How many images there are, where only a sample was opened.
    found: int = 0

    def usable(self, data: Data) -> ImageSet:
        if self.damaged and not data.skip_damaged:
            raise damage_error(data, self.damaged, len(self.images))
        return self.images


def open_data(
    data: Data, workdir: Workdir, progress: Progress | None = None, *, every_split: bool = False
) -> ImageSet:
    """Index a set and check every image. `progress` is told how many files are done, and of how many.

    `every_split` also reads the splits that the benchmark's protocol leaves out.
    """
    return survey(data, workdir, progress, every_split=every_split).usable(data)


def survey(
    data: Data, workdir: Workdir, progress: Progress | None = None, *, every_split: bool = False
) -> Survey:
    """As `open_data`, but damaged files are an error only where no image is left."""
    try:
        with open_place(data, workdir, every_split) as (origin, place):
            return _survey(origin, place, read_layout(place), workdir, progress)
    except UnclearError as error:
        raise with_answers(error, data, workdir) from None


def survey_unlabelled(
    data: Data, workdir: Workdir, progress: Progress | None = None, *, most: int | None = None
) -> Survey:
    """Every image at any depth, as one class without a name.

    Past `most`, only a sample is opened. It goes by a hash of each name, so it is the same every time.
    """
    with open_place(data, workdir, every_split=True) as (origin, place):
        listing = read_layout(place, labels=False)
        listed = {entry.path: entry for entry in _in_split([*listing.entries, *listing.unlabelled], data)}
        sample = sorted(listed, key=lambda name: digest_of(name.encode(errors="replace")))[:most]
        entries = [listed[name]._replace(label=UNLABELLED, split="") for name in sorted(sample)]
        place = replace(place, data=place.data.replace(split=None, names=None))
        return replace(
            _survey(origin, place, Listing("unlabelled", entries), workdir, progress), found=len(listed)
        )


def survey_any(
    data: Data, workdir: Workdir, progress: Progress | None, *, labels: bool, every_split: bool
) -> Survey:
    """With its labels, if they are wanted and it has any."""
    if labels:
        with suppress(NoClassesError):
            return survey(data, workdir, progress, every_split=every_split)
    return survey_unlabelled(data, workdir, progress)


def _survey(
    origin: Origin, place: Place, listing: Listing, workdir: Workdir, progress: Progress | None
) -> Survey:
    data, entries = place.data, _in_split(listing.entries, place.data)
    verdicts = scan(place.tree, [entry.path for entry in entries], workdir.cache, progress)
    judged = list(zip(entries, verdicts, strict=True))
    damaged = {entry.path: verdict.problem for entry, verdict in judged if verdict.problem}
    kept = [(entry, verdict) for entry, verdict in judged if not verdict.problem]
    if not kept:
        raise damage_error(data, damaged, 0)
    if not (place.chosen or listing.files):
        listing = listing.leaving_out(place.tree.passed_over, NOT_READ)
    # From the whole listing, so that the names do not depend on the split.
    own, clues = name_groups(listing.entries, place.lineups)
    names = dict(zip(listing.entries, all_names(own), strict=True))
    listing = listing.noting(*map(str, clues))
    return Survey(_assemble(data, origin, listing, kept, names, damaged, workdir.cache), damaged, clues)


def damage_error(data: Data, damaged: dict[str, str], readable: int) -> InputError:
    by_problem = defaultdict(list)
    for path, problem in damaged.items():
        by_problem[problem].append(path)
    lines = [f"{len(damaged):,} of the {len(damaged) + readable:,} images in {data.data} cannot be used:"]
    for problem, paths in by_problem.items():
        lines += [f"  {path}: {problem}" for path in paths[:_NAMED_PER_PROBLEM]]
        if len(paths) > _NAMED_PER_PROBLEM:
            lines.append(f"  and {len(paths) - _NAMED_PER_PROBLEM:,} more like these")
    moved = [
        path for path in by_problem.get(MISSING, []) if is_absolute(path) or ("/" in path and not readable)
    ]
    if moved and data.reroot:
        lines.append(
            f'Check --reroot "{data.reroot}": OLD must start the listed paths, and NEW hold the rest.'
        )
    elif moved:
        old = _shared_folder(moved)
        lines.append(
            f'If the list was written on another machine, add --reroot "{old}=FOLDER" '
            "(`reroot` in a sweep file), with the folder that holds those files here."
        )
    if readable:
        lines.append(
            "Replace them, or add --skip-damaged (`skip_damaged: true` in a sweep file) to leave them out. "
            "`cdfsl-bench data check` lists them all."
        )
    return InputError("\n".join(lines))


def _shared_folder(paths: list[str]) -> str:
    first = PurePosixPath(paths[0])
    holding = (folder for folder in first.parents if all(path.startswith(f"{folder}/") for path in paths))
    return str(next(holding, first.parent))


def _in_split(entries: list[Listed], data: Data) -> list[Listed]:
    if data.split is None:
        return entries
    present = {entry.split for entry in entries}
    wanted = split_named(data.split)
    if not wanted or wanted not in present:
        choices = ", ".join(split for split in SPLITS if split in present)
        way_out = f"Its splits are: {choices}." if choices else "It has no splits, so leave the split out."
        raise InputError(f'{data.data} has no split "{data.split}". {way_out}')
    return [entry for entry in entries if entry.split == wanted]


def _assemble(
    data: Data,
    origin: Origin,
    listing: Listing,
    kept: list[tuple[Listed, Scanned]],
    names: dict[Listed, tuple[str, ...]],
    damaged: dict[str, str],
    cache: Cache,
) -> ImageSet:
    kept = sorted(kept, key=lambda pair: (pair[0].label, pair[1].digest, pair[0].split, pair[0].groups))
    entries = [entry for entry, _ in kept]
    digests = [verdict.digest for _, verdict in kept]
    counts = Counter(entry.label for entry in entries)
    scaling = scaling_of([verdict.traits for _, verdict in kept])
    signatures = np.frombuffer(
        bytes.fromhex("".join(verdict.traits.signature for _, verdict in kept)), np.uint8
    )
    signatures = signatures.reshape(len(kept), -1)
    paths, group_names = [entry.path for entry in entries], [names[entry] for entry in entries]
    groups, group_notes = group_images(paths, group_names, digests, signatures, cache)

    notes = list(listing.notes)
    listed = {entry.label for entry in listing.entries}
    standard = STANDARDS[listing.benchmark] if listing.benchmark else recognise(listed) or recognise(counts)
    usable = Counter(entry.label for entry in listing.entries if entry.path not in damaged)
    difference = standard and standard.difference(usable)
    published = standard is not None and (not difference or standard.is_whole_splits(counts))
    name = data.name or (standard.name if standard else _stem(data.data))
    # Results under a benchmark set's name must not pass for that set's, however they came by the name.
    namesake = standard or (None if listed == {UNLABELLED} else STANDARDS.get(name.lower()))
    if namesake and not published:
        notes.insert(0, f"non-standard copy: {namesake.difference(usable) or 'its classes have other names'}")
    if damaged:
        first = ", ".join(list(damaged)[:3]) + (", ..." if len(damaged) > 3 else "")
        notes.append(f"skipped {len(damaged):,} damaged or missing image(s): {first}")
    if repeats := len(entries) - len(set(paths)):
        notes.append(f"{repeats:,} image(s) are listed in more than one split, and count once for each")
    notes += [*group_notes, *scaling.notes]
    whole = len(entries) == len(listing.entries)

    builtin = data.data in BUILTIN
    return ImageSet(
        name=name,
        layout="built-in" if builtin else listing.layout,
        fingerprint=key_of(list(counts.items()), hashlib.sha256("".join(digests).encode()).hexdigest()),
        classes=tuple(counts),
        labels=np.repeat(np.arange(len(counts), dtype=np.int64), list(counts.values())),
        digests=np.array(digests),
        groups=groups,
        splits=np.array([entry.split for entry in entries]),
        paths=np.array(paths, dtype=object),
        origin=origin,
        notes=tuple(map(class_name, notes)),
        standard=standard.name if standard and whole and not difference else None,
        benchmark=published,
        flips=not builtin,
        bit_depth=scaling.bit_depth,
        decoding=scaling.key,
        given_name=data.name or _stem(data.data),
        signatures=signatures,
        group_names=np.fromiter(group_names, object),
        wanted_groups=data.groups,
        drawn=listing.drawn,
        unlabelled=len(listing.unlabelled) if listing.files else 0,
        prompts=name_classes(data, listed, namesake if namesake and namesake.may_have(counts) else None),
    )


def _stem(place: str) -> str:
    path = Path(place)
    return class_name(path.stem.removesuffix(".tar") if path.is_file() else path.name)
