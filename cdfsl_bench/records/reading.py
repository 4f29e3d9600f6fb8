"""What a checkpoint's tensors cannot show: how pixels are normalised, and how tokens become a feature."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cdfsl_bench.records.base import Record, suggest

Pooling = Literal["cls", "mean"]
Mean = Annotated[float, Field(ge=0, le=1)]
Deviation = Annotated[float, Field(gt=0, le=1)]


def _for_each_channel(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return [value] * 3
    if len(value) == 1:
        return [*value] * 3
    if len(value) != 3:
        raise ValueError("needs one number, or one each for red, green and blue.")
    return value


class Statistics(Record):
    """Of red, green and blue, on a scale from 0 to 1."""

    mean: Annotated[tuple[Mean, Mean, Mean], BeforeValidator(_for_each_channel)]
    std: Annotated[tuple[Deviation, Deviation, Deviation], BeforeValidator(_for_each_channel)]


NAMED_STATISTICS = {
    "imagenet": Statistics(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "inception": Statistics(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
    "clip": Statistics(mean=(0.48145466, 0.4578275, 0.40821073), std=(0.26862954, 0.26130258, 0.27577711)),
}


def _read_normalization(value: Any) -> Any:
    if isinstance(value, dict | Statistics):
        statistics = Statistics.checked(value)
        return next((name for name, each in NAMED_STATISTICS.items() if each == statistics), statistics)
    if value is not None and str(value) not in NAMED_STATISTICS:
        way_out = suggest(str(value), NAMED_STATISTICS)
        raise ValueError(f'unknown name "{value}". {way_out} Or give numbers: {{mean: 0.4, std: 0.2}}.')
    return value


Normalization = Annotated[str | Statistics | None, BeforeValidator(_read_normalization)]
