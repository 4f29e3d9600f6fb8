"""The five data sets of the BSCD-FSL benchmark (Guo et al., 2020): credit, licence and what a copy holds."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None = None  # as "algorithm:hex"
    size: int | None = None


@dataclass(frozen=True)
class Standard:
    name: str
    title: str
    citation: str
    licence: str
    images: int
    classes: int
    # How far the number of images may be from `images`.
    tolerance: int = 0
    # Empty where copies spell the names differently.
    class_names: tuple[str, ...] = ()
    # The classes of each split, for a set of equally large classes that is split by class.
    splits: tuple[frozenset[str], ...] = ()
    downloads: tuple[Download, ...] = ()
    # For a set that cannot be fetched without a login or a browser.
    instructions: str = ""

    def difference(self, counts: Mapping[str, int]) -> str | None:
        """How a copy with these class sizes differs from the standard one, if it does."""
        images = sum(counts.values())
        if abs(images - self.images) > self.tolerance or len(counts) != self.classes:
            return (
                f"{images:,} images in {len(counts)} classes, "
                f"where {self.title} has {self.images:,} in {self.classes}"
            )
        if self.class_names and (others := sorted(set(counts) - set(self.class_names))):
            return f'{self.title} has no class "{others[0]}"'
        return None

    def may_have(self, classes: Collection[str]) -> bool:
        """Whether a part of this set could have these classes."""
        return (
            set(classes) <= set(self.class_names)
            if self.class_names
            else all(map(_CROP_CLASS.match, classes))
        )

    def is_whole_splits(self, counts: Mapping[str, int]) -> bool:
        """Whether these class sizes are those of one or more of the set's splits, with nothing missing."""
        return counts == dict.fromkeys(self.classes_of_splits(counts), self.images // self.classes)

    def classes_of_splits(self, classes: Collection[str]) -> set[str]:
        """All classes of the splits that hold any of these."""
        return {name for split in self.splits if not split.isdisjoint(classes) for name in split}


_EUROSAT_CLASSES = """
    AnnualCrop Forest HerbaceousVegetation Highway Industrial Pasture PermanentCrop Residential River SeaLake
"""
_MINIIMAGENET_TRAIN = """
    n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867 n02091831
    n02101006 n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079 n02165456 n02457408
    n02606052 n02687172 n02747177 n02795169 n02823428 n02966193 n03017168 n03047690 n03062245 n03207743
    n03220513 n03337140 n03347037 n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605
    n03908618 n03924679 n03998194 n04067472 n04243546 n04251144 n04258138 n04275548 n04296562 n04389033
    n04435653 n04443257 n04509417 n04515003 n04596742 n04604644 n04612504 n06794110 n07584110 n07697537
    n07747607 n09246464 n13054560 n13133613
"""
_MINIIMAGENET_VAL = """
    n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370 n03417042
    n03535780 n03584254 n03770439 n03773504 n03980874 n09256479
"""
_MINIIMAGENET_TEST = """
    n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486 n02443484 n02871525
    n03127925 n03146219 n03272010 n03544143 n03775546 n04146614 n04149813 n04418357 n04522168 n07613480
"""
_MINIIMAGENET_SPLITS = (_MINIIMAGENET_TRAIN.split(), _MINIIMAGENET_VAL.split(), _MINIIMAGENET_TEST.split())
_CROP_CLASS = re.compile(
    r"(Apple|Blueberry|Cherry|Corn|Grape|Orange|Peach|Pepper|Potato|Raspberry|Soybean|Squash|Strawberry|Tomato)"
    r"[_, ]"
)
_ISIC_URL = "https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_Training_"

EUROSAT = Standard(
    name="eurosat",
    title="EuroSAT",
    citation="Helber et al., 2019",
    licence="MIT, with Copernicus Sentinel data",
    images=27_000,
    classes=10,
    class_names=tuple(_EUROSAT_CLASSES.split()),
    downloads=(
        Download(
            "https://zenodo.org/records/7711810/files/EuroSAT_RGB.zip", "md5:f46e308c4d50d4bf32fedad2d3d62f3b"
        ),
    ),
)
ISIC = Standard(
    name="isic",
    title="ISIC2018",
    citation="Tschandl et al., 2018; Codella et al., 2019",
    licence="CC BY-NC 4.0",
    images=10_015,
    classes=7,
    class_names=("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"),
    downloads=(
        Download(f"{_ISIC_URL}GroundTruth.zip"),
        Download(f"{_ISIC_URL}Input.zip", size=2_771_732_744),
    ),
)
CHESTX = Standard(
    name="chestx",
    title="ChestX",
    citation="Wang et al., 2017",
    licence="provided by the NIH Clinical Center, which asks for credit",
    images=25_847,
    classes=7,
    tolerance=1,  # The published sizes of the seven classes add up to 25,848.
    class_names=("Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule", "Pneumothorax"),
    instructions=(
        "In a browser, download Data_Entry_2017_v2020.csv and the twelve image archives from "
        "https://nihcc.app.box.com/v/ChestXray-NIHCC, and unpack the archives beside the CSV."
    ),
)
CROPDISEASES = Standard(
    name="cropdiseases",
    title="CropDiseases",
    citation="Mohanty, Hughes and Salathé, 2016",
    licence="CC BY-SA 3.0",
    images=43_456,
    classes=38,
    instructions=(
        "Log in to Kaggle, download https://www.kaggle.com/datasets/saroz014/plant-disease and unpack it. "
        "Only dataset/train is read."
    ),
)
MINIIMAGENET = Standard(
    name="miniimagenet",
    title="miniImageNet",
    citation="Vinyals et al., 2016; Ravi and Larochelle, 2017",
    licence="ImageNet's terms: non-commercial research",
    images=60_000,
    classes=100,
    class_names=tuple(sorted(name for split in _MINIIMAGENET_SPLITS for name in split)),
    splits=tuple(map(frozenset, _MINIIMAGENET_SPLITS)),
    instructions=(
        "Log in at https://image-net.org and accept its terms, which cover these images. You need either "
        "an images folder with Ravi and Larochelle's train.csv, val.csv and test.csv, or train, val and "
        "test folders that hold a folder for each class."
    ),
)
STANDARDS = {standard.name: standard for standard in (MINIIMAGENET, CROPDISEASES, EUROSAT, ISIC, CHESTX)}


def are_crop_diseases(classes: Collection[str]) -> bool:
    """Copies differ in punctuation, but all name a class after its crop, as in `Potato___Late_blight`."""
    all_of_them = len(classes) == CROPDISEASES.classes
    return all_of_them and all(map(_CROP_CLASS.match, classes)) and any("___" in name for name in classes)


def recognise(classes: Collection[str]) -> Standard | None:
    """The set that has just these classes, or has them as the classes of whole splits."""
    for standard in STANDARDS.values():
        if set(classes) in (set(standard.class_names), standard.classes_of_splits(classes)):
            return standard
    return CROPDISEASES if are_crop_diseases(classes) else None
