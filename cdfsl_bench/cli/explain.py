"""`explain`: pictures of where a backbone looks."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption

_OURS = (".rollout.png", ".attention.png", ".activations.png", ".query-key.png", ".evidence.png")


def explain(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the pictures go.")],
    method: dict[str, Any],
    classifier: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw where the evidence for this classifier's label lies."),
    ] = None,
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
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.records.method import Adjustment, check_mappable

    names = _name_images(images)
    if classifier:
        own = {
            "fusion": fusion,
            "discard_ratio": discard_ratio,
            "block": block,
            "attention_head": attention_head,
        }
        others = [
            name for name, value in (method | own).items() if name != "device" and value not in (None, [])
        ]
        if others:
            flag = "--from" if others[0] == "from_sweep" else f"--{others[0].replace('_', '-')}"
            raise InputError(f"--classifier brings its own method and draws one map. Leave out {flag}.")
        _explain_labels(classifier, names, out, method["device"], arrays)
        return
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
        _write(out / name, files)


def _explain_labels(classifier: Path, names: dict[Path, Path], out: Path, device: str, arrays: bool) -> None:
    import io

    import numpy as np

    from cdfsl_bench.analysis.evidence import draw_evidence, find_evidence
    from cdfsl_bench.classifier.fitted import Fitted
    from cdfsl_bench.classifier.inputs import decoded
    from cdfsl_bench.classifier.labelling import Labeller
    from cdfsl_bench.encoder.hardware import pick_device

    labeller = Labeller(Fitted.load(classifier), pick_device(device))
    header = labeller.fitted.header
    with decoded(list(names), header.bit_depth, header.preprocessing, skip_damaged=False) as (_, images):
        for name, pixels in zip(names.values(), images, strict=True):
            evidence = find_evidence(labeller, pixels)
            files = {"evidence.png": draw_evidence(labeller, pixels, evidence)}
            if arrays:
                content = io.BytesIO()
                np.savez(
                    content, evidence=evidence.values, label=header.report.classes[evidence.label], format=1
                )
                files["evidence.npz"] = content.getvalue()
            _write(out / name, files)


def _write(stem: Path, files: dict[str, bytes]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for suffix, content in files.items():
        Path(f"{stem}.{suffix}").write_bytes(content)
        print(typer.format_filename(f"{stem}.{suffix}"), flush=True)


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
