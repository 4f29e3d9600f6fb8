"""From what a user names to weights in the work folder, where every worker finds them by key."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm

from cdfsl_bench.cache import Workdir
from cdfsl_bench.encoder.base import Encoder
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Backbone, Method
from cdfsl_bench.records.options import Reading
from cdfsl_bench.records.paths import absolute
from cdfsl_bench.weights import open_clip_format, timm_format, transformers_format
from cdfsl_bench.weights.checkpoint import HOOK_PREFIX, Architecture, Weights, stored_architecture
from cdfsl_bench.weights.foreign import checked_vit, import_checkpoint
from cdfsl_bench.weights.hub import ADAPTER_CONFIG, checkpoint_file, weights_file
from cdfsl_bench.weights.lora import find_lora, merged
from cdfsl_bench.weights.saved import read_saved
from cdfsl_bench.weights.settings import describe, with_settings


def read_architecture(model: str) -> Architecture:
    """A timm name needs no download; a folder or hub repository only its configuration."""
    if open_clip_format.is_open_clip(model):
        return open_clip_format.read_architecture(open_clip_format.source_of(model) or model)
    if _is_timm_name(model):
        return Architecture.from_timm(model.removeprefix("timm/"))
    if Path(model, ADAPTER_CONFIG).is_file() and not Path(model, "config.json").is_file():
        raise InputError(
            f"{model} holds an adapter. Give it as the checkpoint, with the model that it was trained on."
        )
    if model.startswith((".", "/", "~")) and not Path(model).is_dir():
        raise InputError(f"the model folder {model} does not exist.")
    config = transformers_format.read_json(model, "config.json")
    return (timm_format if "architecture" in config else transformers_format).read_architecture(model, config)


def read_weights(model: str, checkpoint: str | None = None, network: str | None = None) -> Weights:
    """A checkpoint replaces the model's weights, or is a LoRA on them. One of ours brings its own architecture too."""
    if checkpoint is None:
        return _model_weights(model, network)
    path = checkpoint_file(checkpoint)
    if not path.is_file():
        raise InputError(
            f"the checkpoint {checkpoint} {'is a folder without weights' if path.is_dir() else 'does not exist'}."
        )
    if _is_ours(path):
        return _with_text_tower(_read_ours(path), model)
    architecture = read_architecture(model)
    if architecture.controllable and path.suffix.lower() == ".npz":
        return import_checkpoint(path, architecture)
    saved = read_saved(path)
    lora = find_lora(saved.tensors, path)
    if lora and not lora.is_whole:
        _check_base(model, lora.base_model, path)
        return merged(_model_weights(model, network), lora, path)
    # Without a tag, a timm name has the statistics of whichever weights timm lists first.
    untagged = _is_timm_name(model) and "." not in model
    saved = replace(saved, tensors=lora.rest) if lora else saved
    weights = import_checkpoint(path, architecture, guessed_statistics=untagged, network=network, saved=saved)
    return merged(weights, lora, path) if lora else weights


def _with_text_tower(ours: Weights, model: str) -> Weights:
    """Our training leaves a text tower and its projection as they were."""
    with suppress(InputError):
        if open_clip_format.source_of(model) and read_architecture(model) == ours.architecture:
            return replace(ours, text=_model_weights(model, None).text)
    return ours


def _model_weights(model: str, network: str | None) -> Weights:
    architecture, source = read_architecture(model), open_clip_format.source_of(model)
    if open_clip_format.is_open_clip(model):
        return open_clip_format.read_towers(source or model, architecture, network)
    if source and _is_timm_name(model):
        # Without a connection, timm's own file may still be here. It has no text tower.
        with suppress(InputError):
            return open_clip_format.read_towers(source, architecture, network)
    if not _is_timm_name(model):
        path = weights_file(model)
        saved = replace(read_saved(path), arguments=transformers_format.input_arguments(model))
        return import_checkpoint(path, architecture, network=network, saved=saved)
    config = timm.get_pretrained_cfg(model.removeprefix("timm/"))
    if config is None or not config.hf_hub_id:
        raise InputError(f'timm has no weights for "{model}" on the hub. Give them as a checkpoint.')
    return import_checkpoint(weights_file(config.hf_hub_id), architecture, network=network, trusted=True)


def _check_base(model: str, base: str | None, path: Path) -> None:
    """Many models have layers of one shape, so an adapter would fit the wrong one. A folder may be a copy."""
    if not base or Path(model).is_dir():
        return
    named = Path(model).name
    if _is_timm_name(model) and (config := timm.get_pretrained_cfg(named, allow_unregistered=True)):
        named = f"{config.architecture}.{config.tag}".replace("_quickgelu", "")
    if not {Path(model).name, named} & {Path(base).name, transformers_format.timm_name_of(base)}:
        raise InputError(f'{path} is an adapter for "{base}", not for "{model}". Name that with --model.')


def read_backbone(
    model: str, checkpoint: str | None, image_size: int, workdir: Workdir, reading: Reading
) -> Backbone:
    """Read the weights, leave a copy in the cache, and name them by content."""
    found = read_weights(model, checkpoint, reading.network)
    weights = _with_reading(found, reading)
    changed = {
        name: value
        for name, value in reading
        if (
            value
            if name == "network"
            else with_settings(found.architecture, **{name: value}) != found.architecture
        )
    }
    is_foreign = checkpoint is not None and not _is_ours(checkpoint_file(checkpoint))
    read_as = ", ".join([*weights.remarks, describe(weights.architecture)])
    network = {name: each for name, each in weights.tensors.items() if not name.startswith(HOOK_PREFIX)}
    encoder: Any = Weights(weights.architecture, network).build(image_size)
    backbone = Backbone(
        model=str(absolute(model, Path.cwd())) if Path(model).is_dir() else model,
        checkpoint=checkpoint and str(absolute(checkpoint, Path.cwd())),
        digest=weights.digest(),
        depth=encoder.depth,
        image_size=image_size,
        averages=weights.architecture.pooling == "mean",
        read_as=read_as if is_foreign or changed or weights.remarks else None,
        parameters=sum(each.numel() for each in encoder.net.parameters()),
        text=weights.text,
        **changed,
        **({"heads": encoder.heads} if isinstance(encoder, Vit) else {"kind": encoder.kind}),
    )
    workdir.cache.fetch("weights", f"{backbone.digest}.safetensors", weights.save)
    return backbone


def initial_weights(backbone: Backbone, workdir: Workdir) -> Weights:
    def read_again(path: Path) -> None:
        reading = Reading.taken_from(dict(backbone))
        weights = _with_reading(read_weights(backbone.model, backbone.checkpoint, reading.network), reading)
        if weights.digest() != backbone.digest:
            raise InputError(
                f"{backbone.checkpoint or backbone.model} has changed since this method was made. "
                "Put the old weights back, or run the sweep again."
            )
        weights.save(path)

    return Weights.load(workdir.cache.fetch("weights", f"{backbone.digest}.safetensors", read_again))


def method_weights(method: Method, workdir: Workdir) -> Weights:
    if method.training is None:
        return initial_weights(method.backbone, workdir)
    return Weights.load(trained_file(method, workdir))


def build_encoder(method: Method, workdir: Workdir) -> Encoder:
    return method_weights(method, workdir).build(method.backbone.image_size, method.hook)


def trained_file(method: Method, workdir: Workdir) -> Path:
    if path := workdir.find_trained(method.weights_key):
        return path
    raise InputError(
        f"the checkpoint that this method was trained to is not in {workdir.root}. "
        "Use the sweep's --workdir, or run the sweep again."
    )


def _with_reading(weights: Weights, reading: Reading) -> Weights:
    architecture = with_settings(
        weights.architecture, reading.attention_heads, reading.normalization, reading.pooling
    )
    if reading.attention_heads:
        # A QK norm is as wide as one head, so there the shapes do show their count.
        expected = architecture.outline.state_dict()
        if any(
            weights.tensors[name].shape != each.shape for name, each in expected.items() if "blocks." in name
        ):
            raise InputError(
                f"this model's tensors do not fit {reading.attention_heads} heads. Leave attention_heads out."
            )
    return replace(weights, architecture=architecture)


def _is_ours(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors" and stored_architecture(path) is not None


def _read_ours(path: Path) -> Weights:
    weights = Weights.load(path)
    if not weights.architecture.controllable:
        return weights
    hook = {name: each for name, each in weights.tensors.items() if name.startswith(HOOK_PREFIX)}
    network = {name: each for name, each in weights.tensors.items() if name not in hook}
    return replace(weights, tensors=checked_vit(network, weights.architecture, path) | hook)


def _is_timm_name(model: str) -> bool:
    is_name = not Path(model).is_dir() and "/" not in model.removeprefix("timm/")
    return is_name and not open_clip_format.is_open_clip(model)
