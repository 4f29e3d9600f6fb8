"""`explain`: pictures of where a backbone looks."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption

_OURS = (".rollout.png", ".attention.png", ".activations.png", ".query-key.png")


def explain(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the pictures go.")],
    method: dict[str, Any],
    fusion: Annotated[
        list[str] | None, typer.Option(metavar="mean|min|max", help="Repeatable. [default: all three]")
    ] = None,
    discard_ratio: Annotated[
        list[float] | None, typer.Option(metavar="R", help="Repeatable. [default: 0, 0.5, 0.9]")
    ] = None,
    block: Annotated[
        int | None, typer.Option(metavar="B", help="For attention, queries and keys. [default: the last]")
    ] = None,
    attention_head: Annotated[
        int | None, typer.Option(metavar="H", help="[default: all for attention, 0 for queries and keys]")
    ] = None,
    channel: Annotated[int, typer.Option(metavar="C", help="Of the head's queries and keys.")] = 0,
    arrays: Annotated[bool, typer.Option("--arrays", help="Also save the raw values as .npz.")] = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Draw rollout, CLS attention, activations, queries and keys, before and after any adjustment."""
    from cdfsl_bench.analysis.explain import Focus, draw, look, pack_arrays
    from cdfsl_bench.api.method import choose_method
    from cdfsl_bench.cache import Workdir
    from cdfsl_bench.data import read_image
    from cdfsl_bench.fewshot.evaluator import Evaluator
    from cdfsl_bench.records.method import Adjustment, check_mappable

    names = _name_images(images)
    for path in names:
        read_image(path)  # A bad file stops the command before anything is written.
    choice = choose_method(method, Workdir(workdir), db)
    after = choice.method
    check_mappable(after, "explain")
    before = after.replace(adjustment=Adjustment(), training=None)
    methods = {"": after} if before == after else {"before": before, "after": after}
    given = {"fusion": fusion, "discard_ratio": discard_ratio}
    focus = Focus.checked(
        {name: values for name, values in given.items() if values}
        | {"block": after.backbone.depth - 1 if block is None else block}
        | {"attention_head": attention_head, "channel": channel}
    )
    if after.readout.weight and not discard_ratio:
        focus = focus.replace(discard_ratio=sorted([*focus.discard_ratio, after.readout.discard_ratio]))
    evaluator = Evaluator(Workdir(workdir), choice.device)
    vit = evaluator.extractor(after).vit
    focus.check(vit)
    for path, name in names.items():
        photo = read_image(path)
        views = {
            label: look(evaluator.extractor(each).vit, photo, each.adjustment, focus, all_maps=arrays)
            for label, each in methods.items()
        }
        files = {f"{kind}.png": content for kind, content in draw(vit, photo, views, focus).items()}
        if arrays:
            files["npz"] = pack_arrays(vit, views, focus)
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        for suffix, content in files.items():
            (out / f"{name}.{suffix}").write_bytes(content)
            print(typer.format_filename(out / f"{name}.{suffix}"), flush=True)


def _name_images(given: list[Path]) -> dict[Path, Path]:
    """Each image's path below the folder that they all share, so that no two get one name."""
    from cdfsl_bench.data import find_images
    from cdfsl_bench.records.errors import InputError

    # An earlier run may have left its pictures among the images.
    paths = [path for path in find_images(given) if not path.name.endswith(_OURS)]
    if not paths:
        raise InputError("these are all pictures that `explain` drew. Give the images themselves.")
    places = {path: path.parent.resolve() / path.name for path in paths}
    shared = os.path.commonpath([place.parent for place in places.values()])
    return {path: place.relative_to(shared) for path, place in places.items()}
