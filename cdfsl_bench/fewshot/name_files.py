"""The cache of embedded names. Finding them there needs neither torch nor open_clip."""

from pathlib import Path

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.names import prompts_of
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.method import Backbone


def names_file(backbone: Backbone, images: ImageSet, workdir: Workdir) -> Path:
    """One for all pools of a set."""
    tower = backbone.need_text("this method")
    prompts_of(images)

    def write(path: Path) -> None:
        import safetensors.torch

        from cdfsl_bench.weights.text import embed_names

        path.write_bytes(safetensors.torch.save(embed_names(tower, images.prompts)))

    return workdir.cache.fetch("names", f"{key_of(tower.digest, images.prompts)}.safetensors", write)
