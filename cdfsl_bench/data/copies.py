"""Augmented copies of one photo, known by the marks that tools and scripts add to its name."""

import re
from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

from cdfsl_bench.data.layouts.listing import Listed

_SUFFIX = r"(?:jpe?g|png|bmp|tiff?|webp|gif)"
_ROBOFLOW = re.compile(rf"(.+?)(?:[_.-]{_SUFFIX})?\.rf\.[0-9a-z]{{6,}}.*")
_AUGMENTOR = re.compile(rf".*?_original_(.+)\.{_SUFFIX}_[0-9a-f-]{{36}}")
_KERAS = re.compile(r"(.+)_0_\d{1,4}")

# Words that little but augmentation puts in a file's name.
_CLEAR = (
    r"aug(?:ment(?:ed|ation)?)?|mirrored|rotated|rot(?:ate)?(?:90|180|270)|(?:new)?\d+deg(?:flip(?:lr|tb))?"
    r"|(?:[hv]|horizontal|vertical)?flip(?:ped)?(?:[_-]?(?:lr|tb|ud|[hvxy]))?"
)
# Words that also describe subjects, as in `leaf_rot_12` or `wheat_crop_3`.
_VAGUE = (
    r"rot(?:ate|ation)?|mirror|horizontal|vertical|crop(?:ped)?|zoom(?:ed)?|shear(?:ed)?|shift(?:ed)?|scaled?"
    r"|translated?|blur(?:red)?|nois[ey]|gauss(?:ian)?|bright(?:er|ness)?|dark(?:er)?|contrast|gamma|jitter"
    r"|sharp(?:en(?:ed)?)?|elastic|resized?|copy|orig(?:inal)?|new(?:pixel|g[gr]r)"
)
_WORD = rf"(?P<word>(?P<clear>{_CLEAR})|{_VAGUE})"
_ENDING = re.compile(rf"(?P<rest>.*[^ _-])[ _-]+{_WORD}(?:[ _(-]*\d[\d.]*\)?(?:[_-]\d+)?(?:deg)?)?")
# In `aug_12_3`, either number could be the photo's, so both stay.
_START = re.compile(rf"{_WORD}(?:\d+|[_-]\d+(?=[_-].*[a-z]))?[ _-]+(?:of )?(?P<rest>.+)")


class _Evidence(IntEnum):
    """What else must hold before names that differ only in their marks are taken for one photo."""

    NEEDS_ORIGINAL = 0
    # A class's only such name, as in `cat_aug_1` to `cat_aug_900`, just counts files.
    NEEDS_OTHER_PHOTOS = 1
    CERTAIN = 2


class _Marked(NamedTuple):
    path: str
    folder: str
    evidence: _Evidence


def find_copies(entries: list[Listed]) -> list[str]:
    """For each image, a name for the photo of which it is a version or the original, or else ""."""
    by_class = defaultdict(list)
    for entry in entries:
        by_class[entry.label].append(entry.path)
    # Classes often number their files alike, so equal names mean one photo only within a class.
    photos = {
        (label, path): f"{label}/{photo}"
        for label, paths in by_class.items()
        for path, photo in _photos_in(label, paths).items()
    }
    return [photos.get((entry.label, entry.path), "") for entry in entries]


def _photos_in(label: str, paths: list[str]) -> dict[str, str]:
    unmarked: dict[str, dict[str, str]] = defaultdict(dict)  # paths by stem, then by folder
    by_source = defaultdict(list)
    label_words = set(re.findall(r"[a-z]+", label.lower()))
    for path in paths:
        folder, _, name = path.rpartition("/")
        stem = name.rpartition(".")[0].lower()
        source, evidence = _source_of(stem, label_words)
        if source == stem:
            unmarked[stem][folder] = path
        else:
            by_source[source].append(_Marked(path, folder, evidence))

    photos = {}
    enough = _Evidence.NEEDS_OTHER_PHOTOS if len(by_source) > 1 else _Evidence.CERTAIN
    for source, copies in by_source.items():
        if originals := unmarked.get(source):
            for copy in copies:
                original = originals.get(copy.folder) or min(originals.values())
                photos[copy.path] = photos[original] = original if len(originals) > 1 else source
        elif max(copy.evidence for copy in copies) >= enough:
            photos |= {copy.path: source for copy in copies}
    return photos


def _source_of(stem: str, label_words: set[str]) -> tuple[str, _Evidence]:
    """The stem without its marks. A word of the class's own name is no mark."""
    evidence = _Evidence.NEEDS_ORIGINAL
    for exporter in (_ROBOFLOW, _AUGMENTOR):
        if found := exporter.fullmatch(stem):
            stem, evidence = found[1], _Evidence.CERTAIN
    for pattern in (_ENDING, _START):
        while (found := pattern.fullmatch(stem)) and found["word"] not in label_words:
            stem = re.sub(rf"\.{_SUFFIX}$", "", found["rest"])
            # A vague word counts after a numbered name: `img7_blur`, but not `wheat_dark` or `dark_7`.
            if found["clear"] or (pattern is _ENDING and stem[-1:].isdigit()):
                evidence = max(evidence, _Evidence.NEEDS_OTHER_PHOTOS)
    if evidence is _Evidence.NEEDS_ORIGINAL and (found := _KERAS.fullmatch(stem)):
        stem = found[1]
    return stem, evidence
