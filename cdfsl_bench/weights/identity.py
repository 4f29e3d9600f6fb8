"""The backbone that a name stands for. It is remembered while its files are unchanged, which spares importing torch."""

import sys
from importlib import metadata
from pathlib import Path

from cdfsl_bench.cache import Workdir
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.method import Backbone
from cdfsl_bench.records.options import AS_NAMED, Reading
from cdfsl_bench.weights.hub import (
    ADAPTER_CONFIG,
    OPEN_CLIP_CONFIG,
    OPEN_CLIP_FILES,
    WEIGHT_FILES,
    checkpoint_file,
    local_file,
    shards_of,
)

# Goes up when the same files are read as another backbone.
READER_VERSION = 6


def resolve_backbone(
    model: str, checkpoint: str | None, image_size: int, workdir: Workdir, reading: Reading = AS_NAMED
) -> Backbone:
    """Says on stderr how a checkpoint of another codebase is read."""
    backbone = _remembered(_name(model, checkpoint, image_size, reading), workdir)
    if backbone is None:
        from cdfsl_bench.weights.library import read_backbone
        from cdfsl_bench.weights.open_clip_format import source_of

        backbone = read_backbone(model, checkpoint, image_size, workdir, reading)
        if source_of(model) and not (checkpoint or backbone.text):
            print(
                f"note: the text tower of {model} cannot be had now, so no row uses names.", file=sys.stderr
            )
        else:
            # Named again, since reading may have downloaded the files.
            name = _name(model, checkpoint, image_size, reading)
            workdir.cache.put_bytes("backbones", name, backbone.model_dump_json().encode())
    if backbone.read_as:
        print(
            f"note: {checkpoint or model} is read with {backbone.read_as}. "
            "If it was trained otherwise, set that option.",
            file=sys.stderr,
        )
    return backbone


def _remembered(name: str, workdir: Workdir) -> Backbone | None:
    if known := workdir.cache.find("backbones", name):
        backbone = Backbone.model_validate_json(known.read_bytes())
        # Workers may be offline, so the weights must be there too.
        if workdir.cache.find("weights", f"{backbone.digest}.safetensors"):
            return backbone
    return None


def _name(model: str, checkpoint: str | None, image_size: int, reading: Reading) -> str:
    repository = model if "/" in model or Path(model).is_dir() else f"timm/{model}"
    names = ("config.json", "preprocessor_config.json", *WEIGHT_FILES, OPEN_CLIP_CONFIG, *OPEN_CLIP_FILES)
    files = [local_file(repository, name) for name in names]
    if checkpoint:
        weights = checkpoint_file(checkpoint)
        files += [weights, weights.parent / ADAPTER_CONFIG]
    files += [shard for path in files if path and path.is_file() for shard in shards_of(path)]
    stamps = [
        (str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns, path.stat().st_ctime_ns)
        for path in files
        if path and path.is_file()
    ]
    key = key_of(READER_VERSION, metadata.version("timm"), model, checkpoint, image_size, reading, stamps)
    return f"{key}.json"
