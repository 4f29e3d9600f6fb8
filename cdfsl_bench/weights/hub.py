"""A model's files, from a folder or the Hugging Face hub."""

import json
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
)

from cdfsl_bench.records.errors import InputError

# Weights in several files have an index that lists them.
INDEX = ".index.json"
WEIGHT_FILES = (
    "model.safetensors",
    "pytorch_model.bin",
    f"model.safetensors{INDEX}",
    f"pytorch_model.bin{INDEX}",
)
OPEN_CLIP_CONFIG = "open_clip_config.json"
OPEN_CLIP_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
ADAPTER_CONFIG, ADAPTER_FILES = "adapter_config.json", ("adapter_model.safetensors", "adapter_model.bin")


def model_file(model: str, *names: str) -> Path:
    """The first of `names` that the folder or repository has. A cached file needs no connection."""
    found = next(filter(None, (local_file(model, name) for name in names)), None)
    if found is None and not Path(model).is_dir():
        try:
            found = _from_hub(model, names)
        except (GatedRepoError, RepositoryNotFoundError):
            # Without a login, the hub answers a misspelt name and a gated model alike.
            raise InputError(
                f'cannot download "{model}": the Hugging Face hub has no such model, or it is gated or private. '
                f"Check its name. If that is right, accept its terms at https://huggingface.co/{model} and log in "
                "with `hf auth login`, or set HF_TOKEN."
            ) from None
        except Exception as error:  # The hub's HTTP library, and so its errors, differ between its versions.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            raise InputError(
                f'cannot download "{model}" from the Hugging Face hub ({cause}). Check its name and your '
                "connection, or give a local folder as the model or a file as the checkpoint."
            ) from None
    if found is None:
        raise InputError(
            f"{model} holds no {names[0]}. Name a folder or repository where timm saved a model, or "
            "transformers both a model and its image processor."
        )
    return found


def weights_file(model: str) -> Path:
    """Any files that it lists lie beside it."""
    path = model_file(model, *WEIGHT_FILES)
    for shard in shards_of(path):
        model_file(model, shard.name)
    return path


def shards_of(path: Path) -> list[Path]:
    if not path.name.endswith(INDEX):
        return []
    try:
        return [
            path.with_name(name) for name in sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Copy or download it again.") from None


def checkpoint_file(checkpoint: str) -> Path:
    """The file itself, or the weights in an adapter's or a model's folder."""
    inside = (Path(checkpoint, name) for name in (*ADAPTER_FILES, *WEIGHT_FILES))
    path = next((path for path in inside if path.is_file()), Path(checkpoint))
    # A file's format goes by its suffix, and an adapter's settings lie beside it. A link may lack either.
    target = path.resolve()
    return target if _says_more(target, path) else path


def _says_more(target: Path, link: Path) -> bool:
    other_suffix = target.suffix not in ("", link.suffix)
    return other_suffix or (target.parent / ADAPTER_CONFIG).is_file()


def local_file(model: str, name: str) -> Path | None:
    """In the model's folder, or among the hub's files on this machine."""
    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).is_file() else None
    with suppress(HFValidationError):
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(model, name), str):
            return Path(cached)
    return None


def _from_hub(model: str, names: tuple[str, ...]) -> Path | None:
    for name in names:
        try:
            # Without a connection this fails at once, where the download would retry for half a minute.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(model, name))
        except EntryNotFoundError:
            continue
        return Path(huggingface_hub.hf_hub_download(model, name))
    return None
