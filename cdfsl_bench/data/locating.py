"""From the path or name that a user typed to the files that it stands for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.builtin import BUILTIN
from cdfsl_bench.data.files import LIST_SUFFIXES, TAR_SUFFIXES
from cdfsl_bench.data.layouts.listing import split_named
from cdfsl_bench.data.layouts.packs.webdataset import WebDataset
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.lineup import Lineups
from cdfsl_bench.data.origin import Origin
from cdfsl_bench.data.standards import STANDARDS
from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.paths import absolute

KNOWN_NAMES = (*BUILTIN, *STANDARDS)


@contextmanager
def open_place(data: Data, workdir: Workdir, every_split: bool) -> Iterator[tuple[Origin, Place]]:
    data = locate(data, Path.cwd())
    origin, chosen = _find(data.data, workdir)
    every_split = every_split or (data.split is not None and split_named(data.split) != "train")
    with origin.open(workdir.cache) as tree:
        yield origin, Place(tree, chosen, data, every_split, Lineups(tree, workdir.cache))


def locate(data: Data, base: Path) -> Data:
    """Make the paths in `data` absolute, taking relative ones from `base`. Known names stay as they are."""
    changes = {}
    if data.data not in KNOWN_NAMES:
        changes["data"] = str(absolute(data.data, base))
    if isinstance(data.names, str):
        changes["names"] = str(absolute(data.names, base))
    if data.reroot:
        old, _, new = data.reroot.partition("=")
        changes["reroot"] = f"{old}={absolute(new, base)}"
    return data.replace(**changes)


def home_of(benchmark: str, workdir: Workdir) -> Path:
    """The folder that a benchmark set's name stands for."""
    return workdir.root.absolute() / "data" / benchmark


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
