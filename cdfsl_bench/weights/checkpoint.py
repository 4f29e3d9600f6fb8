"""A network as plain values: its architecture and tensors, their digest, and our checkpoint file."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import safetensors.torch
import timm
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from cdfsl_bench.encoder.base import Encoder
from cdfsl_bench.encoder.hardware import seeded
from cdfsl_bench.encoder.hook import Hook
from cdfsl_bench.encoder.plain import Plain
from cdfsl_bench.encoder.vit import Vit, is_controllable
from cdfsl_bench.records.base import Record, seed_of, suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import TextTower
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.reading import Pooling
from cdfsl_bench.records.seen import NOTHING, TENSOR, Seen

FORMAT_VERSION = 3
HOOK_PREFIX = "hook/"
CPU = torch.device("cpu")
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
    "fc_norm",
]


class Architecture(Record):
    """A timm model's name, the arguments that differ from it, and the input statistics."""

    name: str
    arguments: dict[Argument, bool | int | float | str]
    norm_eps: float | None = None
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # Of a controllable ViT. Any other model pools by itself.
    pooling: Pooling = "cls"

    @classmethod
    def from_timm(cls, name: str) -> Self:
        if not timm.is_model(name):
            raise InputError(
                f'"{name}" is no timm model, hub repository (owner/name) or folder. '
                + suggest(name, timm.list_models(include_tags=True)).split("Choose")[0]
            )
        try:
            config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError:
            tags = timm.list_pretrained(name.split(".")[0] + ".*")
            raise InputError(f'timm has no weights named "{name}". {suggest(name, tags)}') from None
        name = name.split(".")[0]
        # timm lists these weights under a GELU model too, with only a note that they are not meant for it.
        if "quickgelu" in str(config.notes) and "quickgelu" not in name:
            name = name.replace("_clip_", "_clip_quickgelu_")
        architecture = cls(name=name, arguments={}, mean=config.mean, std=config.std)
        if architecture.controllable:
            averages = architecture.outline.global_pool == "avg"
            return architecture.replace(pooling="mean" if averages else "cls")
        if config.fixed_input_size:
            return architecture.replace(arguments={"img_size": config.input_size[-1]})
        return architecture

    @property
    def outline(self) -> Any:
        """The timm model without weights, to be looked at and never changed."""
        return _outline(self.model_dump_json())

    @property
    def controllable(self) -> bool:
        family = timm.models.is_model_in_modules(self.name, ["vision_transformer", "deit"])
        return family and is_controllable(self.outline)

    def create(
        self, image_size: int | None = None, device: str = "cpu", tensors: dict[str, Tensor] | None = None
    ) -> Any:
        """The timm model with random weights, with none on the `meta` device, or with tensors that timm fits to it."""
        if not timm.is_model(self.name) or ":" in self.name:
            raise InputError(f'this version of timm has no model "{self.name}". Upgrade timm.')
        arguments: dict[Any, Any] = {**self.arguments, "num_classes": 0}
        if image_size and self.controllable:
            patch = self.outline.patch_embed.patch_size[0]
            if image_size % patch:
                lower = max(image_size // patch, 1) * patch
                raise InputError(
                    f"an image size of {image_size} does not divide into this model's {patch}-pixel patches. "
                    f"Use {lower} or {lower + patch}."
                )
            arguments["img_size"] = image_size
        elif image_size and "img_size" in arguments:
            arguments["img_size"] = image_size
        if tensors:
            source = {"state_dict": tensors, "num_classes": 0, "label_offset": 0, "custom_load": False}
            arguments |= {"pretrained": True, "pretrained_cfg_overlay": source}
        try:
            with torch.device(device):
                net = timm.create_model(self.name, **arguments)
        except (AssertionError, KeyError, TypeError, ZeroDivisionError) as error:
            raise InputError(
                f"timm cannot build {self.name} with {self.arguments} ({type(error).__name__}: {error}). "
                "Check the model's configuration."
            ) from None
        for module in net.modules():
            if self.norm_eps is not None and isinstance(module, nn.LayerNorm):
                module.eps = self.norm_eps
        return net


@lru_cache(maxsize=32)
def _outline(architecture: str) -> Any:
    return Architecture.model_validate_json(architecture).create(device="meta")


@dataclass(frozen=True, eq=False)
class Weights:
    """fp32 tensors under timm's names, and any hook's. Position embeddings stay at the size they were trained for."""

    architecture: Architecture
    tensors: dict[str, Tensor]
    # What our own training has shown them. It is no part of the digest.
    seen: Seen = NOTHING
    # What was done to another codebase's file, such as "its LoRA merged". They are neither saved nor in the digest.
    remarks: tuple[str, ...] = ()
    # The text tower that belongs to them. It is not saved either.
    text: TextTower | None = None

    @classmethod
    def random(cls, architecture: Architecture) -> Self:
        return cls(architecture, dict(architecture.create().state_dict()))

    @classmethod
    def of(cls, architecture: Architecture, encoder: Encoder) -> Self:
        hook = encoder.hook.state_dict() if encoder.hook else {}
        # Copies, since a file cannot hold two names for one tensor.
        tensors = encoder.net.state_dict() | {HOOK_PREFIX + name: each for name, each in hook.items()}
        return cls(architecture, {name: each.detach().to("cpu", copy=True) for name, each in tensors.items()})

    @classmethod
    def load(cls, path: Path) -> Self:
        architecture = stored_architecture(path)
        if architecture is None:
            raise InputError(f"{path} is not a cdfsl-bench checkpoint.")
        tensors = safetensors.torch.load_file(path)
        seen = take_seen(tensors, path)
        return cls(architecture, tensors, seen)

    def save(self, path: Path) -> None:
        header = {"format": FORMAT_VERSION, "architecture": self.architecture.model_dump()}
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()}
        tensors |= seen_tensors(self.seen)
        # Python's own write reports a full disk as an OSError; safetensors' does not.
        path.write_bytes(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(header)}))

    def digest(self) -> str:
        total = hashlib.sha256(json.dumps(self.architecture.identity(), sort_keys=True).encode())
        for name, tensor in sorted(self.tensors.items()):
            total.update(name.encode())
            total.update(tensor.contiguous().numpy().data)
        return total.hexdigest()[:32]

    def build(self, image_size: int, hook: Plugin | None = None, seed: int = 0) -> Encoder:
        """An fp32 encoder on the CPU with its own copy of the tensors. `seed` starts a hook that has none here."""
        tensors = {
            name: each.clone() for name, each in self.tensors.items() if not name.startswith(HOOK_PREFIX)
        }
        trained = {
            name.removeprefix(HOOK_PREFIX): each for name, each in self.tensors.items() if name not in tensors
        }
        with seeded(0, CPU):
            encoder = (self._vit if self.architecture.controllable else self._plain)(tensors, image_size)
        if hook is None:
            if trained:
                raise InputError(
                    "this checkpoint was trained with a hook, and holds its parameters. Name that hook too."
                )
            return encoder
        with seeded(seed_of("hook", seed), CPU):
            encoder.attach(Hook(hook), image_size)
        if trained and encoder.hook:
            try:
                encoder.hook.load_state_dict(trained)
            except RuntimeError:
                raise InputError(
                    f'the checkpoint holds the parameters of another hook than "{hook.name}". '
                    "Name the hook and keywords that it was trained with."
                ) from None
        return encoder

    def _vit(self, tensors: dict[str, Tensor], image_size: int) -> Encoder:
        net = self.architecture.create(image_size, device="meta")
        if "pos_embed" in tensors:
            tensors["pos_embed"] = resample_abs_pos_embed(
                tensors["pos_embed"],
                list(net.patch_embed.grid_size),
                num_prefix_tokens=0 if net.no_embed_class else net.num_prefix_tokens,
            )
        net.load_state_dict(tensors, assign=True)
        return Vit(net, self.architecture.mean, self.architecture.std, self.architecture.pooling)

    def _plain(self, tensors: dict[str, Tensor], image_size: int) -> Encoder:
        architecture = self.architecture
        try:
            return Plain(
                architecture.create(image_size, tensors=tensors),
                architecture.mean,
                architecture.std,
                image_size,
            )
        except (AssertionError, RuntimeError, ValueError) as error:
            usual = (
                architecture.arguments.get("img_size")
                or timm.get_pretrained_cfg_value(architecture.name, "input_size")[-1]
            )
            raise InputError(
                f"{architecture.name} cannot take images of {image_size} pixels ({' '.join(str(error).split()):.160}). "
                f"Use another image size, such as {usual}."
            ) from None


def seen_tensors(seen: Seen) -> dict[str, Tensor]:
    """A tensor, since a file's header is too small for a large source's list."""
    return {TENSOR: torch.frombuffer(bytearray(seen.packed()), dtype=torch.uint8)} if seen else {}


def take_seen(tensors: dict[str, Tensor], path: Path) -> Seen:
    """Removes what `seen_tensors` added."""
    return Seen.unpack(tensors.pop(TENSOR).numpy().tobytes(), path) if TENSOR in tensors else NOTHING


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
