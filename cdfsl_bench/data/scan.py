"""Hash and decode each file once, and remember the verdict for as long as the file is unchanged."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.decode import Examined, examine
from cdfsl_bench.data.files import Reader, Tree, UnreadableError
from cdfsl_bench.data.threads import in_threads
from cdfsl_bench.records.base import key_of

MISSING = "no such file"
_VERSION = 5

Progress = Callable[[int, int], object]


class Scanned(NamedTuple):
    digest: str = ""
    problem: str = ""
    traits: Examined = Examined()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def scan(tree: Tree, names: Sequence[str], cache: Cache, progress: Progress | None) -> list[Scanned]:
    """A verdict for each name. `progress` is told how many files are done, and of how many."""
    entry = f"{key_of(_VERSION, str(tree.path))}.json"
    saved = cache.find("indexes", entry)
    known: dict[str, list] = json.loads(saved.read_bytes()) if saved else {}
    verdicts: dict[str, Scanned] = {}
    stale: dict[str, str] = {}
    for name in names:
        stamp = tree.stamp(name)
        if stamp is None:
            verdicts[name] = Scanned(problem=MISSING)
        elif name in known and known[name][0] == stamp:
            _, digest, problem, traits = known[name]
            verdicts[name] = Scanned(digest, problem, Examined(*traits))
        else:
            stale[name] = stamp
    learned = False
    unjudged = list(stale)
    try:
        for done, (index, verdict) in enumerate(in_threads(_judge, tree.readers(unjudged)), 1):
            name = unjudged[index]
            verdicts[name] = verdict
            # A file that could not even be read may be readable next time, unchanged.
            if verdict.digest:
                known[name] = [stale[name], *verdict]
                learned = True
            if progress:
                progress(done, len(stale))
    finally:
        if learned:  # Also after Ctrl-C, so that the next run goes on from here.
            cache.put("indexes", entry, lambda path: path.write_text(json.dumps(known)))
    return [verdicts[name] for name in names]


def _judge(file: tuple[int, Reader]) -> tuple[int, Scanned]:
    (index, read), digest = file, ""
    try:
        content = read()
        digest = digest_of(content)
        return index, Scanned(digest, traits=examine(content))
    except UnreadableError as error:
        return index, Scanned(digest, problem=str(error))
