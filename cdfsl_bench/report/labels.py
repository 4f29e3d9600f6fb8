"""Words for protocols and methods, and labels that tell namesakes apart."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import TypeVar

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.text import flow

K = TypeVar("K", bound=Hashable)


def protocol_facts(protocol: Protocol) -> list[str]:
    """Everything but ways, shots and the pool."""
    return [
        f"{protocol.queries} queries" + (" (Dirichlet)" if protocol.query_shares == "dirichlet" else ""),
        f"{protocol.episodes:,} episodes",
        f"seed {protocol.seed}",
        f"{protocol.preprocessing.size} px" + ("" if protocol.preprocessing.crop else " uncropped"),
    ]


def pool_fact(protocol: Protocol, pool: str) -> str:
    return f"{protocol.images:,} report images" if pool == "report" else f"{protocol.images:,} images"


def method_facts(method: Method) -> list[str]:
    backbone = method.backbone
    return [
        backbone.model,
        PurePath(backbone.checkpoint).name if backbone.checkpoint else "",
        f"{backbone.image_size} px",
        method.precision,
        settings(method),
        f"training seed {method.training.seed}" if method.training else "",
    ]


def backbone_name(method: Method) -> str:
    backbone = method.backbone
    weights = f" with {PurePath(backbone.checkpoint).name}" if backbone.checkpoint else ""
    return f"{backbone.model}{weights}, in {method.precision}"


def settings(method: Method) -> str:
    """The options as a sweep file spells them, to four digits."""
    return flow(method.options())[1:-1]


def file_stems(names: Iterable[str]) -> list[str]:
    """Distinct names that any file system takes, also one that ignores case."""
    stems: dict[str, str] = {}
    for name in names:
        stem = base = re.sub(r"[^\w-]+", "-", name).strip("-").encode()[:90].decode(errors="ignore")
        copies = 1
        while stem.lower() in stems:
            copies += 1
            stem = f"{base}-{copies}"
        stems[stem.lower()] = stem
    return list(stems.values())


def tell_apart(things: Mapping[K, tuple[str, Hashable, Sequence[str], str]]) -> dict[K, str]:
    """Label each (name, scope, facts, key) by its name and the facts that differ among its scope's namesakes."""
    namesakes: dict[Hashable, list[K]] = defaultdict(list)
    for thing, (name, scope, _, _) in things.items():
        namesakes[name, scope].append(thing)
    labels = {}
    for group in namesakes.values():
        varies = [len(set(values)) > 1 for values in zip(*(things[each][2] for each in group), strict=True)]
        twins: dict[tuple[str, ...], list[K]] = defaultdict(list)
        for thing in group:
            facts = zip(things[thing][2], varies, strict=True)
            twins[tuple(fact for fact, differs in facts if differs and fact)].append(thing)
        for shown, alike in twins.items():
            for thing in alike:
                name, _, _, key = things[thing]
                details = ", ".join([*shown, key[:6]] if len(alike) > 1 else shown)
                labels[thing] = f"{name} ({details})" if details else name
    return labels
