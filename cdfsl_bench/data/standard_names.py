"""The names and templates that the benchmark sets come with."""

import re
from collections.abc import Collection
from importlib.metadata import distribution
from pathlib import Path

from cdfsl_bench.data.standards import CHESTX, CROPDISEASES, EUROSAT, ISIC, MINIIMAGENET, Standard
from cdfsl_bench.records.data import Prompts

_TEMPLATES = {
    EUROSAT.name: "a centered satellite photo of {}.",
    ISIC.name: "a dermoscopic image of {}.",
    CHESTX.name: "a chest X-ray showing {}.",
    CROPDISEASES.name: "a photo of a {}.",
    MINIIMAGENET.name: "a photo of a {}.",
}
_NAMES = {
    # As CoOp (Zhou et al., 2022) and the papers after it call them.
    EUROSAT.name: {
        "AnnualCrop": "annual crop land",
        "Forest": "forest",
        "HerbaceousVegetation": "herbaceous vegetation land",
        "Highway": "highway or road",
        "Industrial": "industrial buildings",
        "Pasture": "pasture land",
        "PermanentCrop": "permanent crop land",
        "Residential": "residential buildings",
        "River": "river",
        "SeaLake": "sea or lake",
    },
    ISIC.name: {
        "AKIEC": "actinic keratosis",
        "BCC": "basal cell carcinoma",
        "BKL": "benign keratosis",
        "DF": "dermatofibroma",
        "MEL": "melanoma",
        "NV": "melanocytic nevus",
        "VASC": "vascular lesion",
    },
    CHESTX.name: {"Effusion": "pleural effusion", "Mass": "a lung mass", "Nodule": "a lung nodule"},
}


def standard_prompts(standard: Standard, classes: Collection[str]) -> Prompts:
    """Without the classes whose own name serves."""
    if standard.name == MINIIMAGENET.name:
        names = _imagenet_names()
    elif standard.name == CROPDISEASES.name:
        names = {label: _leaf(label) for label in classes if "___" in label}
    else:
        names = _NAMES[standard.name]
    return Prompts(
        names={label: names[label] for label in classes if label in names},
        templates=(_TEMPLATES[standard.name],),
    )


def _imagenet_names() -> dict[str, str]:
    """WordNet's first word for each, from timm's own file, since importing timm takes seconds."""
    file = Path(str(distribution("timm").locate_file("timm/data/_info/imagenet_synset_to_lemma.txt")))
    lines = (line.partition("\t") for line in file.read_text(encoding="utf-8").splitlines())
    return {synset: words.partition(",")[0] for synset, _, words in lines}


def _leaf(label: str) -> str:
    """`Potato___Late_blight` is a "potato leaf with late blight"."""
    crop, disease = (
        " ".join(re.sub(r"\(.*?\)|[_,]", " ", part).lower().split()) for part in label.split("___", 1)
    )
    return f"healthy {crop} leaf" if disease == "healthy" else f"{crop} leaf with {disease}"
