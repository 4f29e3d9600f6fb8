"""Words for protocols and methods, and labels that tell namesakes apart."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Prompts
from cdfsl_bench.records.describing import options_of, plugins_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.text import flow

K = TypeVar("K", bound=Hashable)


def protocol_facts(protocol: Protocol, size: bool = False) -> list[str]:
    """Everything but ways, shots and the pool. A fact that needs no saying is empty."""
    pixels = f"{protocol.preprocessing.size} px" + ("" if protocol.preprocessing.crop else " uncropped")
    return [
        f"{protocol.queries} queries" + (" (Dirichlet)" if protocol.query_shares == "dirichlet" else ""),
        f"{protocol.episodes:,} episodes",
        f"seed {protocol.seed}",
        "groups apart" if protocol.groups == "apart" else "",
        pixels if size else "",
    ]


def pool_fact(protocol: Protocol, pool: str) -> str:
    kind = {"all": "images", "report": "report images", "report-classes": "images of the report classes"}
    return f"{protocol.images:,} {kind[pool]}"


def column_labels(columns: Mapping[tuple[str, str], tuple[Protocol, str]]) -> dict[tuple[str, str], str]:
    """For each data set's name and episodes' key, given its protocol and pool."""
    return tell_apart(
        {
            (name, key): (name, each.shape, [*protocol_facts(each), pool_fact(each, pool)], key)
            for (name, key), (each, pool) in columns.items()
        }
    )


def method_facts(method: Method) -> list[str]:
    backbone = method.backbone
    return [
        backbone.model,
        PurePath(backbone.checkpoint).name if backbone.checkpoint else "",
        f"{backbone.image_size} px",
        method.precision,
        settings(options_of(method)),
        f"training seed {method.training.seed}" if method.training else "",
    ]


def prompt_facts(prompts: Prompts | None) -> list[str]:
    if prompts is None:
        return ["", ""]
    first, *others = prompts.templates
    return [
        f'"{first}"' + (f" and {len(others)} more" if others else ""),
        f"names {key_of(prompts.names)[:4]}",
    ]


def cost_facts(parameters: int | None, seconds: float | None) -> list[str]:
    """Those that were recorded."""
    facts = [f"{parameters / 1e6:.3g}M parameters"] if parameters else []
    return facts + ([f"{float(f'{seconds:.3g}'):,g} s an episode"] if seconds else [])


def own_facts(method: Method) -> list[str]:
    """Those of `method_facts` in which it is not the untouched backbone."""
    checkpoint = method.backbone.checkpoint
    return [PurePath(checkpoint).name if checkpoint else "", settings(options_of(method))]


def plugin_facts(method: Method) -> list[str]:
    """Each of the user's own modules that it runs, with its keywords."""
    return [settings({name: value}) for name, value in plugins_of(method).items()]


def backbone_name(method: Method) -> str:
    backbone = method.backbone
    weights = f" with {PurePath(backbone.checkpoint).name}" if backbone.checkpoint else ""
    read_as = f", read with {backbone.read_as}" if backbone.read_as else ""
    return f"{backbone.model}{weights} at {backbone.image_size} px, in {method.precision}{read_as}"


def short_backbone(method: Method) -> str:
    backbone = method.backbone
    return f"{PurePath(backbone.checkpoint or backbone.model).name}, {backbone.image_size} px"


def settings(options: Mapping[str, Any]) -> str:
    """As a sweep file spells them, to four digits. Temperatures for each head are only summed up."""
    tau = options.get("tau", {})
    per_head = {block: heads for block, heads in tau.items() if isinstance(heads, list | tuple)}
    if per_head:
        values = [value for heads in per_head.values() for value in heads]
        blocks = f"{len(per_head)} blocks" if len(per_head) > 1 else str(*per_head)
        others = {block: value for block, value in tau.items() if block not in per_head}
        options = {**options, "tau": others | {blocks: f"per head, {min(values):.2g} to {max(values):.2g}"}}
    if "metric" in options:
        options = {
            **options,
            "metric": "learned" if options["metric"].get("labelled", True) else "unlabelled",
        }
    return flow(dict(options))[1:-1]


def tau_grid(tau: Mapping[int, Any]) -> list[list[float]] | None:
    """(heads, blocks), if any block has a temperature for each head."""
    heads = max((len(each) for each in tau.values() if isinstance(each, list | tuple)), default=0)
    blocks = [each if isinstance(each, list | tuple) else [each] * heads for each in tau.values()]
    return list(map(list, zip(*blocks, strict=True))) or None


def tell_apart(
    things: Mapping[K, tuple[str, Hashable, Sequence[str], str]],
    always: Callable[[K], Collection[str]] = lambda thing: (),
) -> dict[K, str]:
    """Label each (name, scope, facts, key) by its name and the facts that differ among its scope's namesakes.

    `always` gives the facts of a thing that are shown even where they do not differ.
    """
    namesakes: dict[Hashable, list[K]] = defaultdict(list)
    for thing, (name, scope, _, _) in things.items():
        namesakes[name, scope].append(thing)
    labels = {}
    for group in namesakes.values():
        varies = [len(set(values)) > 1 for values in zip(*(things[each][2] for each in group), strict=True)]
        twins: dict[tuple[str, ...], list[K]] = defaultdict(list)
        for thing in group:
            facts, wanted = zip(things[thing][2], varies, strict=True), always(thing)
            twins[tuple(fact for fact, differs in facts if fact and (differs or fact in wanted))].append(
                thing
            )
        for shown, alike in twins.items():
            for thing in alike:
                name, _, _, key = things[thing]
                details = ", ".join([*shown, key[:6]] if len(alike) > 1 else shown)
                labels[thing] = f"{name} ({details})" if details else name
    return labels
