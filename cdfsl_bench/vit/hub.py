"""A model's files, from a folder or the Hugging Face hub."""

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from cdfsl_bench.records.errors import InputError


def model_file(model: str, *names: str) -> Path:
    """The first of `names` that the folder or repository has. A cached file needs no connection."""
    if Path(model).is_dir():
        for name in names:
            if (Path(model) / name).is_file():
                return Path(model) / name
        raise InputError(f"{model} holds no {' or '.join(names)}. Name a folder saved by transformers.")
    try:
        for name in names:
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(model, name), str):
                return Path(cached)
        for name in names[:-1]:
            try:
                return Path(huggingface_hub.hf_hub_download(model, name))
            except errors.EntryNotFoundError as error:
                if isinstance(error, errors.LocalEntryNotFoundError):
                    raise
        return Path(huggingface_hub.hf_hub_download(model, names[-1]))
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, errors.HFValidationError):
        raise InputError(
            f'cannot download "{model}" from the Hugging Face hub. Check its name and your connection, '
            "or give a local folder as the model or a file as the checkpoint."
        ) from None
