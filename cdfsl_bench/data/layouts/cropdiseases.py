"""CropDiseases: the benchmark uses only the `train` folder of the Kaggle copy, where that is whole."""

from collections import Counter, defaultdict

from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name, split_named
from cdfsl_bench.data.standards import CROPDISEASES, are_crop_diseases


def read_cropdiseases(images: list[str], every_split: bool) -> Listing | None:
    by_folder = defaultdict(list)
    tops = set()
    for name in images:
        parts = name.split("/")
        if len(parts) > 2 and (split := split_named(parts[-3])):
            by_folder["/".join(parts[:-3])].append(Listed(name, class_name(parts[-2]), split))
            if parts[-3] == "train":
                tops.add("/".join(parts[:-3]))
    if not tops:
        return None
    # An archive unpacked twice holds a second copy further down.
    entries = by_folder[min(sorted(tops), key=len)]
    train = [entry for entry in entries if entry.split == "train"]
    counts = Counter(entry.label for entry in train)
    if not are_crop_diseases(counts) or CROPDISEASES.difference(counts):
        return None
    # Some copies keep unlabelled images in `test/test`.
    others = [entry for entry in entries if entry.split != "train" and not split_named(entry.label)]
    whole = every_split and others
    used = train + others if whole else train
    listing = Listing("class folders" if whole else "CropDiseases train folder", used, (), CROPDISEASES.name)
    if len(used) == len(images):
        return listing
    where = "the class folders" if every_split else "the train folder, as the benchmark does"
    return listing.noting(f"left out {len(images) - len(used):,} image(s) outside {where}")
