"""From what a user typed to an `ImageSet`."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from cdfsl_bench.cache import Cache, Workdir
from cdfsl_bench.data.archives import LIST_SUFFIXES, TAR_SUFFIXES
from cdfsl_bench.data.builtin import BUILTIN
from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.groups import GroupNames, group_images, name_groups
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.layouts import read_layout
from cdfsl_bench.data.layouts.listing import SPLITS, UNLABELLED, Listed, Listing, class_name, split_named
from cdfsl_bench.data.layouts.packs.webdataset import WebDataset
from cdfsl_bench.data.layouts.paths import is_absolute
from cdfsl_bench.data.origin import Origin
from cdfsl_bench.data.scaling import scaling_of
from cdfsl_bench.data.scan import MISSING, Progress, Scanned, digest_of, scan
from cdfsl_bench.data.standards import STANDARDS, recognise
from cdfsl_bench.records.base import key_of, suggest
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.paths import absolute

KNOWN_NAMES = (*BUILTIN, *STANDARDS)
_NAMED_PER_PROBLEM = 10


@dataclass(frozen=True)
class Survey:
    """The readable images of a set, and why each of the others is not."""

    images: ImageSet
    damaged: dict[str, str]

    def usable(self, data: Data) -> ImageSet:
        if self.damaged and not data.skip_damaged:
            raise damage_error(data, self.damaged, len(self.images))
        return self.images


def locate(data: Data, base: Path) -> Data:
    """Make the paths in `data` absolute, taking relative ones from `base`. Known names stay as they are."""
    changes = {}
    if data.data not in KNOWN_NAMES:
        changes["data"] = str(absolute(data.data, base))
    if data.reroot:
        old, _, new = data.reroot.partition("=")
        changes["reroot"] = f"{old}={absolute(new, base)}"
    return data.replace(**changes)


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
    located = locate(data, Path.cwd())
    origin, chosen = _find(located.data, workdir)
    other_split = data.split is not None and split_named(data.split) != "train"
    with origin.open(workdir.cache) as tree:
        listing = read_layout(tree, chosen, located.reroot, every_split or other_split)
        return _survey(data, origin, tree, listing, workdir, progress)


def open_unlabelled(
    data: Data, workdir: Workdir, progress: Progress | None = None, *, most: int | None = None
) -> tuple[ImageSet, int]:
    """Every image at any depth, as one class without a name, and how many there are.

    Past `most`, only a sample is opened. It goes by a hash of each name, so it is the same every time.
    """
    located = locate(data, Path.cwd())
    origin, chosen = _find(located.data, workdir)
    with origin.open(workdir.cache) as tree:
        if chosen or data.split or not tree.images:
            listing = read_layout(tree, chosen, located.reroot, True)
            listed = _in_split([*listing.entries, *listing.unlabelled], data)
            names = list(dict.fromkeys(entry.path for entry in listed))
        else:
            names = tree.images
        sample = sorted(names, key=lambda name: digest_of(name.encode(errors="replace")))[:most]
        listing = Listing("unlabelled", [Listed(name, UNLABELLED) for name in sorted(sample)])
        found = _survey(data.replace(split=None), origin, tree, listing, workdir, progress)
    return found.usable(data), len(names)


def _survey(
    data: Data, origin: Origin, tree: Tree, listing: Listing, workdir: Workdir, progress: Progress | None
) -> Survey:
    entries = _in_split(listing.entries, data)
    verdicts = scan(tree, [entry.path for entry in entries], workdir.cache, progress)
    judged = list(zip(entries, verdicts, strict=True))
    damaged = {entry.path: verdict.problem for entry, verdict in judged if verdict.problem}
    kept = [(entry, verdict) for entry, verdict in judged if not verdict.problem]
    if not kept:
        raise damage_error(data, damaged, 0)
    return Survey(_assemble(locate(data, Path.cwd()), origin, listing, kept, damaged, workdir.cache), damaged)


def home_of(benchmark: str, workdir: Workdir) -> Path:
    """The folder that a benchmark set's name stands for."""
    return workdir.root.absolute() / "data" / benchmark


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


def _find(place: str, workdir: Workdir) -> tuple[Origin, str | None]:
    """Where the files are, and the label file among them if the user pointed at one."""
    if place in BUILTIN:
        return Origin(place), None
    if place in STANDARDS:
        folder = home_of(place, workdir)
        if not folder.exists():
            raise InputError(
                f"{STANDARDS[place].title} is not in {folder}. Run `cdfsl-bench data get {place}`, "
                f"or give the path of your own copy, such as ./{place}."
            )
        return Origin(folder), None
    path = Path(place)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a folder, archive, label CSV, JSON list or known name. "
            f"{suggest(path.name, KNOWN_NAMES)}"
        )
    if path.is_file() and (path.suffix.lower() in LIST_SUFFIXES or _is_shard(path)):
        # ISIC's label file unpacks into a folder of its own, beside the folder of images.
        root = path.parents[1] if path.parent.name.endswith("_GroundTruth") else path.parent
        return Origin(root), path.relative_to(root).as_posix()
    return Origin(path), None


def _is_shard(path: Path) -> bool:
    return path.name.lower().endswith(TAR_SUFFIXES) and WebDataset(path, path.name).table() is not None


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
    # From the whole listing, so that the names do not depend on the split.
    names_of, unnamed = name_groups(listing.entries), GroupNames()
    group_names = [names_of.get(entry, unnamed) for entry in entries]
    groups, group_notes = group_images(entries, group_names, digests, signatures, cache)

    notes = list(listing.notes)
    listed = {entry.label for entry in listing.entries}
    standard = STANDARDS[listing.benchmark] if listing.benchmark else recognise(listed) or recognise(counts)
    usable = Counter(entry.label for entry in listing.entries if entry.path not in damaged)
    difference = standard and standard.difference(usable)
    published = standard is not None and (not difference or standard.is_whole_splits(counts))
    name = data.name or (standard.name if standard else _stem(data.data))
    # Results under a benchmark set's name must not pass for that set's, however they came by the name.
    namesake = standard or STANDARDS.get(name.lower())
    if namesake and not published:
        notes.insert(0, f"non-standard copy: {namesake.difference(usable) or 'its classes have other names'}")
    if damaged:
        names = ", ".join(list(damaged)[:3]) + (", ..." if len(damaged) > 3 else "")
        notes.append(f"skipped {len(damaged):,} damaged or missing image(s): {names}")
    if repeats := len(entries) - len({entry.path for entry in entries}):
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
        paths=np.array([entry.path for entry in entries], dtype=object),
        origin=origin,
        notes=tuple(map(class_name, notes)),
        standard=standard.name if standard and whole and not difference else None,
        benchmark=published,
        flips=not builtin,
        bit_depth=scaling.bit_depth,
        decoding=scaling.key,
        given_name=data.name or _stem(data.data),
        signatures=signatures,
        group_names=np.fromiter((each.linked for each in group_names), object),
    )


def _stem(place: str) -> str:
    path = Path(place)
    return class_name(path.stem.removesuffix(".tar") if path.is_file() else path.name)
