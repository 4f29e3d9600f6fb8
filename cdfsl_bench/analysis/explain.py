"""One photo's rollout, CLS attention, activations, queries and keys, before and after an adjustment."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from PIL import Image
from pydantic import BeforeValidator, Field

from cdfsl_bench.analysis.pictures import Strip, Tile, sheet
from cdfsl_bench.analysis.trace import on_grid, trace
from cdfsl_bench.data import preprocess
from cdfsl_bench.encoder.blocks import split_heads
from cdfsl_bench.encoder.rollout import fuse_heads, rollout
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.base import Record, as_list
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Adjustment, check_block
from cdfsl_bench.records.values import Fusion, Share

ARRAYS_FORMAT = 1
PANELS_A_ROW = 6


class Focus(Record):
    """What to draw. Without a head, attention shows every head, and queries and keys the first."""

    block: int
    attention_head: int | None = None
    channel: int = 0
    fusion: Annotated[tuple[Fusion, ...], BeforeValidator(as_list)] = ("mean", "min", "max")
    discard_ratio: Annotated[tuple[Share, ...], BeforeValidator(as_list), Field(max_length=12)] = (
        0,
        0.5,
        0.9,
    )

    def check(self, vit: Vit) -> None:
        check_block(self.block, vit.depth, "--block")
        attention = vit.net.blocks[self.block].attn
        for flag, value, count, things in (
            ("--attention-head", self.attention_head or 0, attention.num_heads, "heads in a block"),
            ("--channel", self.channel, attention.head_dim, "channels in a head"),
        ):
            if not 0 <= value < count:
                raise InputError(
                    f"{flag} is {value}, but the model has {count} {things}. Use 0 to {count - 1}."
                )


@dataclass(frozen=True, eq=False)
class Sight:
    """One photo under one method. Token axes start with the CLS token and any other prefix tokens.

    rollout: (fusions, ratios, rows, columns); activation: (blocks, tokens)
    cls_attention: (heads, tokens); query, key: (heads, tokens, head_dim); all three of the focused block
    attention: (blocks, heads, tokens, tokens), or empty where it was not wanted
    """

    rollout: torch.Tensor
    activation: torch.Tensor
    cls_attention: torch.Tensor
    query: torch.Tensor
    key: torch.Tensor
    attention: torch.Tensor


@torch.no_grad()
def look(vit: Vit, photo: Image.Image, adjustment: Adjustment, focus: Focus, all_maps: bool = False) -> Sight:
    """The whole photo is resized without a crop, so that the maps stretch back over all of it."""
    pixels = preprocess(photo, Preprocessing(size=vit.net.patch_embed.img_size[0], crop=False))
    fused: dict[Fusion, list[torch.Tensor]] = {fusion: [] for fusion in focus.fusion}
    activations, maps = [], []
    for index, step in enumerate(trace(vit, pixels[None], adjustment)):
        for fusion, blocks in fused.items():
            blocks.append(fuse_heads(step.maps, fusion))
        activations.append(step.activation)
        if all_maps:
            maps.append(step.maps)
        if index == focus.block:
            block, row = vit.net.blocks[index], step.maps[0, :, 0]
            query, key, _ = split_heads(block.attn, block.norm1(step.tokens))
    shares = [
        rollout(blocks, ratio, vit.prefix_tokens)
        for blocks in fused.values()
        for ratio in focus.discard_ratio
    ]
    rollouts = torch.cat(shares).view(len(fused), -1, *vit.net.patch_embed.grid_size)
    parts = rollouts, torch.cat(activations), row, query[0], key[0], torch.cat(maps or [torch.empty(0)])
    return Sight(*(part.float().cpu() for part in parts))


def draw(vit: Vit, photo: Image.Image, views: Mapping[str, Sight], focus: Focus) -> dict[str, bytes]:
    """The four sheets as PNGs. `views` is labelled "before" and "after", or holds one view alone."""
    head = focus.attention_head or 0
    place = f"block {focus.block}, head {head}, channel {focus.channel}"
    sheets = {
        "rollout": ("Attention rollout by head fusion and discard ratio", _rollout_panels),
        "attention": (f"Attention of the CLS token in block {focus.block}", _attention_panels),
        "activations": ("Mean MLP output by block (red above 0, blue below)", _activation_panels),
        "query-key": (f"Query and key: {place}", _query_key_panels),
    }
    pictures = {}
    for name, (title, panels_of) in sheets.items():
        lines = [panels_of(vit, view, focus) for view in views.values()]
        # Each line of the view before stands directly above the same line after.
        rows = [
            Strip(label, photo, [Tile("image"), *panels])
            for same in zip(*lines, strict=True)
            for label, panels in zip(views, same, strict=True)
        ]
        pictures[name] = sheet(rows, title)
    return pictures


def pack_arrays(vit: Vit, views: Mapping[str, Sight], focus: Focus) -> bytes:
    """An .npz file. The view before, if there is one, has `before_` in front of its names."""
    arrays: dict[str, Any] = {"format": ARRAYS_FORMAT, "prefix_tokens": vit.prefix_tokens}
    arrays |= focus.model_dump(include={"block", "fusion", "discard_ratio"})
    for label, view in views.items():
        prefix = "before_" if label == "before" else ""
        arrays |= {prefix + name: values.numpy() for name, values in vars(view).items()}
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def _rollout_panels(_vit: Vit, view: Sight, focus: Focus) -> list[list[Tile]]:
    return [
        [
            Tile(f"{fusion}, discard {ratio:.3g}", shares)
            for ratio, shares in zip(focus.discard_ratio, line, strict=True)
        ]
        for fusion, line in zip(focus.fusion, view.rollout.numpy(), strict=True)
    ]


def _attention_panels(vit: Vit, view: Sight, focus: Focus) -> list[list[Tile]]:
    panels = []
    for head, row in enumerate(view.cls_attention):
        if focus.attention_head in (None, head):
            note = f"on CLS {row[0]:.0%}"
            if vit.prefix_tokens > 1:
                note += f"\non extra tokens {row[1 : vit.prefix_tokens].sum():.0%}"
            panels.append(Tile(f"head {head}", on_grid(row, vit), note=note))
    return _wrap(panels)


def _activation_panels(vit: Vit, view: Sight, _focus: Focus) -> list[list[Tile]]:
    return _wrap(
        [
            Tile(
                f"block {block}", on_grid(row, vit), signed=True, note=f"CLS {row[0]:.2g}\n{_reach(row, vit)}"
            )
            for block, row in enumerate(view.activation)
        ]
    )


def _query_key_panels(vit: Vit, view: Sight, focus: Focus) -> list[list[Tile]]:
    rows = {"query": view.query, "key": view.key}
    rows = {name: each[focus.attention_head or 0, :, focus.channel] for name, each in rows.items()}
    return [[Tile(name, on_grid(row, vit), signed=True, note=_reach(row, vit)) for name, row in rows.items()]]


def _reach(row: torch.Tensor, vit: Vit) -> str:
    return f"scale ±{row[vit.prefix_tokens :].abs().max():.2g}"


def _wrap(panels: list[Tile]) -> list[list[Tile]]:
    return [panels[first : first + PANELS_A_ROW] for first in range(0, len(panels), PANELS_A_ROW)]
