"""CropDiseases: the benchmark uses only the `train` folder of the Kaggle copy."""

from collections import defaultdict

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name
from cdfsl_bench.data.standards import CROPDISEASES, are_crop_diseases


def read_cropdiseases(tree: Tree) -> Listing | None:
    by_folder = defaultdict(list)
    for name in tree.images:
        parts = name.split("/")
        if len(parts) > 2 and parts[-3] == "train":
            by_folder["/".join(parts[:-2])].append(Listed(name, class_name(parts[-2]), "train"))
    if not by_folder:
        return None
    # An archive unpacked twice holds a second copy further down.
    entries = by_folder[min(by_folder, key=len)]
    if not are_crop_diseases({entry.label for entry in entries}):
        return None
    return Listing("CropDiseases train folder", entries, benchmark=CROPDISEASES.name)
