"""A ViT as plain values: its architecture and tensors, their digest, and our checkpoint file."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import safetensors.torch
import timm
import torch
from timm.layers import Attention, PatchEmbed, resample_abs_pos_embed
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.base import Record, suggest
from cdfsl_bench.records.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "cdfsl_bench"

Argument = Literal[
    "img_size",
    "patch_size",
    "embed_dim",
    "depth",
    "num_heads",
    "mlp_ratio",
    "qkv_bias",
    "init_values",
    "reg_tokens",
    "no_embed_class",
    "act_layer",
]


class Architecture(Record):
    """A timm model's name, the arguments that differ from it, and the input statistics."""

    name: str
    arguments: dict[Argument, bool | int | float | str]
    norm_eps: float | None = None
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @classmethod
    def from_timm(cls, name: str) -> Self:
        if not timm.is_model(name):
            raise InputError(
                f'"{name}" is no timm model, hub repository (owner/name) or folder. '
                + suggest(name, timm.list_models(["vit_*", "deit*"], include_tags=True)).split("Choose")[0]
            )
        try:
            config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError:
            tags = timm.list_pretrained(name.split(".")[0] + ".*")
            raise InputError(f'timm has no weights named "{name}". {suggest(name, tags)}') from None
        return cls(name=name.split(".")[0], arguments={}, mean=config.mean, std=config.std)

    def create(self, image_size: int | None = None, device: str = "cpu") -> VisionTransformer:
        """The timm model with random weights, or with none on the `meta` device."""
        if not timm.is_model(self.name) or ":" in self.name:
            raise InputError(f'this version of timm has no model "{self.name}". Upgrade timm.')
        arguments: dict[Any, Any] = {**self.arguments, "num_classes": 0}
        if image_size:
            patch = self.create(device="meta").patch_embed.patch_size[0]
            if image_size % patch:
                lower = max(image_size // patch, 1) * patch
                raise InputError(
                    f"an image size of {image_size} does not divide into this model's {patch}-pixel patches. "
                    f"Use {lower} or {lower + patch}."
                )
            arguments["img_size"] = image_size
        try:
            with torch.device(device):
                net = timm.create_model(self.name, **arguments)
        except (AssertionError, KeyError, TypeError, ZeroDivisionError) as error:
            raise InputError(
                f"timm cannot build {self.name} with {self.arguments} ({type(error).__name__}: {error}). "
                "Check the model's configuration."
            ) from None
        _check_controllable(net, self.name)
        for module in net.modules():
            if self.norm_eps is not None and isinstance(module, nn.LayerNorm):
                module.eps = self.norm_eps
        return net


@dataclass(frozen=True, eq=False)
class Weights:
    """fp32 tensors under timm's names. The position embedding stays at the size that it was trained for."""

    architecture: Architecture
    tensors: dict[str, Tensor]

    @classmethod
    def random(cls, architecture: Architecture) -> Self:
        return cls(architecture, dict(architecture.create().state_dict()))

    @classmethod
    def load(cls, path: Path) -> Self:
        architecture = stored_architecture(path)
        if architecture is None:
            raise InputError(f"{path} is not a cdfsl-bench checkpoint.")
        return cls(architecture, safetensors.torch.load(path.read_bytes()))

    def save(self, path: Path) -> None:
        header = {"format": FORMAT_VERSION, "architecture": self.architecture.model_dump()}
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()}
        # Python's own write reports a full disk as an OSError; safetensors' does not.
        path.write_bytes(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(header)}))

    def digest(self) -> str:
        total = hashlib.sha256(json.dumps(self.architecture.identity(), sort_keys=True).encode())
        for name, tensor in sorted(self.tensors.items()):
            total.update(name.encode())
            total.update(tensor.contiguous().numpy().data)
        return total.hexdigest()[:32]

    def build(self, image_size: int) -> Vit:
        """An fp32 model on the CPU with its own copy of the tensors."""
        net = self.architecture.create(image_size, device="meta")
        tensors = {name: tensor.clone() for name, tensor in self.tensors.items()}
        if "pos_embed" in tensors:
            tensors["pos_embed"] = resample_abs_pos_embed(
                tensors["pos_embed"],
                list(net.patch_embed.grid_size),
                num_prefix_tokens=0 if net.no_embed_class else net.num_prefix_tokens,
            )
        net.load_state_dict(tensors, assign=True)
        return Vit(net, self.architecture.mean, self.architecture.std).eval()


def stored_architecture(path: Path) -> Architecture | None:
    """What we wrote into a safetensors file, or None if someone else wrote it."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
        if text is None:
            return None
        header = json.loads(text)
        values = header["architecture"] if header["format"] <= FORMAT_VERSION else None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy or download it again.") from None
    if values is None:
        raise InputError(f"{path} was written by a newer cdfsl-bench. Upgrade to read it.")
    return Architecture.checked(values, f"{path}: ")


def _check_controllable(net: nn.Module, name: str) -> None:
    plain = (
        type(net) in (VisionTransformer, VisionTransformerDistilled)
        and type(net.patch_embed) is PatchEmbed
        and all(
            type(block) is Block and type(block.attn) is Attention
            for block in net.get_submodule("blocks").children()
        )
    )
    if not plain:
        raise InputError(
            f'"{name}" ({type(net).__name__}) is not made of plain ViT blocks, so we cannot set its attention '
            "temperature. Use a ViT, DeiT, DINO, DINOv2 or CLIP model."
        )
    if net.cls_token is None:
        raise InputError(f'"{name}" has no CLS token, which is the feature. Use a model that has one.')
