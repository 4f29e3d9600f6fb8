"""The backbone that a name stands for. It is remembered while its files are unchanged, which spares importing torch."""

from importlib import metadata
from pathlib import Path

from cdfsl_bench.cache import Workdir
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.method import Backbone
from cdfsl_bench.weights.hub import WEIGHT_FILES, local_file

# Goes up when the same files are read as other weights.
READER_VERSION = 1


def resolve_backbone(model: str, checkpoint: str | None, image_size: int, workdir: Workdir) -> Backbone:
    if known := workdir.cache.find("backbones", _name(model, checkpoint, image_size)):
        backbone = Backbone.model_validate_json(known.read_bytes())
        # Workers may be offline, so the weights must be there too.
        if workdir.cache.find("weights", f"{backbone.digest}.safetensors"):
            return backbone
    from cdfsl_bench.weights.library import read_backbone

    backbone = read_backbone(model, checkpoint, image_size, workdir)
    workdir.cache.put_bytes(
        "backbones", _name(model, checkpoint, image_size), backbone.model_dump_json().encode()
    )
    return backbone


def _name(model: str, checkpoint: str | None, image_size: int) -> str:
    repository = model if "/" in model or Path(model).is_dir() else f"timm/{model}"
    files = [
        local_file(repository, name) for name in ("config.json", "preprocessor_config.json", *WEIGHT_FILES)
    ]
    stamps = [
        (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns, path.stat().st_ctime_ns)
        for path in (*files, checkpoint and Path(checkpoint))
        if path and path.is_file()
    ]
    return f"{key_of(READER_VERSION, metadata.version('timm'), model, checkpoint, image_size, stamps)}.json"
