"""`vary`: one named method as a row for each value of an option."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.spec import MethodSpec
from cdfsl_bench.records.text import flow

MAX_ROWS = 200


def variants(name: str, options: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Each row's name, its varied values and its options. Several varied options give every combination."""
    vary = options.get("vary") or {}
    if (count := math.prod(map(len, vary.values()))) > MAX_ROWS:
        raise InputError(
            f"vary makes {count:,} rows, past the limit of {MAX_ROWS}. Vary less, or use a search."
        )
    for values in itertools.product(*vary.values()):
        varied, changed = dict(zip(vary, values, strict=True)), dict(options)
        for place, value in varied.items():
            changed = with_value(changed, place, value)
        # Names are listed with commas, and must tell close values apart.
        label = " ".join(f"{place}={flow(value, 12).replace(',', '')}" for place, value in varied.items())
        yield f"{name} ({label})" if vary else name, varied, MethodSpec.checked(changed, "vary: ").given()


def with_value(options: dict[str, Any], place: str, value: Any) -> dict[str, Any]:
    """`place` is an option, or a key inside one."""
    name, dot, key = place.partition(".")
    if name not in (*OPTIONS, "trained"):
        raise InputError(f'vary names "{name}", which is no option. {suggest(name, OPTIONS)}')
    if not dot:
        return options | {name: value}
    inner = options.get(name) or {}
    if isinstance(inner, str):
        inner = {} if name in ("features", "normalization") else {"use": inner}
    return options | {name: (inner if isinstance(inner, dict) else inner.written()) | {key: value}}
