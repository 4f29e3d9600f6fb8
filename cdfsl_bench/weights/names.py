"""Finds the backbone among a checkpoint's tensors, and gives its tensors timm's names."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from timm.models import vision_transformer
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import some
from cdfsl_bench.weights import transformers_format

# The tensors by which we know each codebase's ViT.
MARKS = {
    "timm": ("patch_embed.proj.weight",),
    "transformers": (transformers_format.FIRST_TENSOR,),
    "transformers' CLIP": ("embeddings.patch_embedding.weight", "embeddings.class_embedding"),
    "CLIP": ("conv1.weight", "class_embedding"),
    "torchvision": ("conv_proj.weight", "class_token"),
}
TORCHVISION_RENAMES = (
    (r"^conv_proj", "patch_embed.proj"),
    (r"^class_token", "cls_token"),
    (r"^encoder\.pos_embedding", "pos_embed"),
    (r"^encoder\.ln\.", "norm."),
    (r"^encoder\.layers\.encoder_layer_", "blocks."),
    (r"\.ln_", ".norm"),
    (r"self_attention\.in_proj_", "attn.qkv."),
    (r"self_attention\.out_proj", "attn.proj"),
    (r"mlp\.(0|linear_1)", "mlp.fc1"),
    (r"mlp\.(3|linear_2)", "mlp.fc2"),
)
# DINOv2's training groups the blocks in chunks, and keeps their numbers.
CHUNK_RENAMES = ((r"^blocks\.\d+\.(\d+)\.", r"blocks.\1."),)
# Of a pair of networks, the one that its authors evaluate: DINO's, I-JEPA's and MSN's, MoCo v3's and MoCo's.
EVALUATED = {"teacher", "target_encoder", "base_encoder", "encoder_q"}
_AVERAGED = re.compile(r"(^|[._])(ema|swa|averaged)[._]", re.IGNORECASE)


def find_vits(saved: Mapping[str, Tensor], path: Path) -> dict[str, str]:
    """Each one's prefix and codebase. Whatever the nesting, the backbone is what lies beside the patch embedding."""
    found = {
        prefix: codebase
        for codebase, marks in MARKS.items()
        for prefix in (name.removesuffix(marks[0]) for name in saved if name.endswith(marks[0]))
        if all(prefix + mark in saved for mark in marks)
    }
    if not found:
        raise InputError(
            f"{path} holds no ViT under names that we know: none of its {len(saved)} tensors ({some(saved)}) is a "
            f"patch embedding of {', '.join(MARKS)}. Name the model that it was trained from, or use timm's names."
        )
    return found


def rename_vit(tensors: dict[str, Tensor], codebase: str, net: Any) -> dict[str, Tensor]:
    """timm's `checkpoint_filter_fn` does the rest, but resizes too, so the shapes are checked before it."""
    if codebase == "CLIP":
        return vision_transformer._convert_openai_clip(tensors, net, prefix="")
    if codebase.startswith("transformers"):
        tensors = transformers_format.rename_tensors(tensors)
    renames = TORCHVISION_RENAMES if codebase == "torchvision" else CHUNK_RENAMES
    tensors = transformers_format.renamed(tensors, renames)
    has_registers = "register_tokens" in tensors and net.reg_token is not None
    if has_registers or "blocks.0.mlp.w12.weight" in tensors:
        # timm knows DINOv2's names by this tensor, which some files leave out.
        tensors.setdefault("mask_token", Tensor())
    return tensors


def find_networks(saved: Mapping[str, Tensor], net: Any, needed: list[str]) -> dict[str, dict[str, Tensor]]:
    """Any other model's tensors by prefix: under timm's names, or those that timm converts for its family."""
    prefixes = [name.removesuffix(needed[0]) for name in saved if f".{name}".endswith(f".{needed[0]}")]
    whole = {
        prefix: under(prefix, saved) for prefix in prefixes if all(prefix + name in saved for name in needed)
    }
    whole = whole or _converted(saved, net, needed)
    nearest = min(prefixes or [""], key=len)
    return whole or {nearest: under(nearest, saved)}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}


def _converted(
    saved: Mapping[str, Tensor], net: Any, needed: Collection[str]
) -> dict[str, dict[str, Tensor]]:
    convert = getattr(sys.modules[type(net).__module__], "checkpoint_filter_fn", None)
    if convert is None:
        return {}
    if any(name.endswith("head.probe") for name in saved):
        convert = _from_siglip
    sizes = Counter(name[: dot.end()] for name in saved for dot in re.finditer(r"^|\.", name))
    whole: dict[str, dict[str, Tensor]] = {}
    # The longest first, since a converter may strip a prefix by itself, and would find one network twice.
    for prefix in sorted(sizes, key=len, reverse=True):
        if sizes[prefix] < len(needed) / 2 or any(inner.startswith(prefix) for inner in whole):
            continue
        # A converter may fail in any way on names that it was not written for.
        with suppress(Exception):
            tensors = convert(under(prefix, saved), net)
            if all(name in tensors for name in needed):
                whole[prefix] = tensors
    return whole


def _from_siglip(tensors: dict[str, Tensor], _net: Any) -> dict[str, Tensor]:
    return transformers_format.rename_tensors(tensors)


def without_numbering(saved: dict[str, Tensor], net: Any) -> dict[str, Tensor]:
    """`Sequential(*net.children())` puts numbers in place of the children's names. Later numbers are a head."""
    expected = net.state_dict()
    names = list(expected)
    children = list(dict.fromkeys(name.partition(".")[0] for name in names))
    first = names[0].partition(".")[2]
    # The body may be the first part of another Sequential, as in fastai.
    start = re.compile(rf"((?:[^.]+\.)*?)((?:0\.)?)0\.{re.escape(first)}")
    renamed = dict(saved)
    for outer, body in (found.groups() for name in saved if (found := start.fullmatch(name))):
        inside = [name.partition(".") for name in under(outer + body, saved)]
        numbers = sorted({int(number) for number, _, _ in inside if number.isdecimal()})
        if len(numbers) < len(children) or saved[f"{outer}{body}0.{first}"].ndim != expected[names[0]].ndim:
            continue
        ours = {
            f"{outer}{body}{number}.": f"{outer}{child}."
            for number, child in zip(numbers, children, strict=False)
        }
        for name in (
            name for name in saved if name in renamed and re.match(rf"{re.escape(outer)}\d+\.", name)
        ):
            old = next((each for each in ours if name.startswith(each)), outer)
            renamed[ours.get(old, f"{outer}head.") + name.removeprefix(old)] = renamed.pop(name)
    return renamed


def choose_network(prefixes: Collection[str], wanted: str | None, path: Path) -> str:
    """`wanted` is a part of its prefix. Without one: the one that its authors evaluate, or a moving average."""
    listed = ", ".join(prefix.rstrip(".") or "one without a name" for prefix in prefixes)
    if wanted is not None:
        named = [prefix for prefix in prefixes if f".{wanted.strip('.')}." in f".{prefix}"]
        if not named:
            raise InputError(f'{path} has no network "{wanted}". It holds: {listed}.')
        # An average may lie inside the model that it follows.
        return min(named, key=len)
    left = [prefix for prefix in prefixes if EVALUATED.intersection(prefix.split("."))] or list(prefixes)
    left = list(filter(_AVERAGED.search, left)) or left
    if len(left) > 1:
        raise InputError(f"{path} holds several networks ({listed}). Name one with --network.")
    return left[0]
