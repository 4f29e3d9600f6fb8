"""A model's files, from a folder or the Hugging Face hub."""

from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError

from cdfsl_bench.records.errors import InputError


def model_file(model: str, *names: str) -> Path:
    """The first of `names` that the folder or repository has. A cached file needs no connection."""
    if Path(model).is_dir():
        found = next((Path(model, name) for name in names if Path(model, name).is_file()), None)
    else:
        try:
            found = _from_hub(model, names)
        except Exception as error:  # The hub's HTTP library, and so its errors, differ between its versions.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
            raise InputError(
                f'cannot download "{model}" from the Hugging Face hub ({cause}). Check its name and your '
                "connection, or give a local folder as the model or a file as the checkpoint."
            ) from None
    if found is None:
        raise InputError(
            f"{model} holds no {' or '.join(names)}. Name a folder or repository where transformers saved "
            "both the model and its image processor."
        )
    return found


def _from_hub(model: str, names: tuple[str, ...]) -> Path | None:
    for name in names:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(model, name), str):
            return Path(cached)
    for name in names:
        try:
            # Without a connection this fails at once, where the download would retry for half a minute.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(model, name))
        except EntryNotFoundError:
            continue
        return Path(huggingface_hub.hf_hub_download(model, name))
    return None
