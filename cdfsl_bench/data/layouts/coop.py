"""The split files of CoOp and its successors, such as `split_zhou_EuroSAT.json`."""

from collections import Counter
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name, split_named
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.records.errors import InputError

_ITEMS = TypeAdapter(
    list[tuple[str, int, str]], config=ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)
)


def read_coop(name: str, content: Any, finder: Finder) -> Listing | None:
    if not isinstance(content, dict) or "image_names" in content or not any(map(split_named, content)):
        return None
    splits = {key: _items(name, key, value) for key, value in content.items() if split_named(key)}
    classes = _name_classes(name, [item for items in splits.values() for item in items])
    placed = [
        (f"{name}, {key} image {count}", Listed(finder.find(path, name), classes[label], split_named(key)))
        for key, items in splits.items()
        for count, (path, label, _) in enumerate(items, 1)
    ]
    return listing_of("CoOp split file", placed)


def _items(name: str, key: str, value: Any) -> list[tuple[str, int, str]]:
    try:
        return _ITEMS.validate_python(value)
    except ValidationError as error:
        where = "".join(f", image {int(at) + 1}" for at in error.errors()[0]["loc"][:1])
        raise InputError(
            f'{name}, "{key}"{where}: each image needs a path, a class number and a class name, '
            'such as ["River/1.jpg", 8, "river"].'
        ) from None


def _name_classes(name: str, items: list[tuple[str, int, str]]) -> dict[int, str]:
    """A distinct name for each number: ImageNet has two classes called "crane"."""
    names: dict[int, str] = {}
    for _, label, text in items:
        if names.setdefault(label, class_name(text)) != class_name(text):
            raise InputError(
                f'{name} calls class {label} both "{names[label]}" and "{text}". Give each number one name.'
            )
    uses = Counter(names.values())
    return {
        label: text if text and uses[text] == 1 else f"{text} {label}".strip()
        for label, text in names.items()
    }
