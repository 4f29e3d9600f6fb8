"""A trial's stored parameters: what they set, and the values that each was chosen from."""

import re
from collections.abc import Mapping
from statistics import mean
from typing import Any

from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.space import Numbers, Space, Values, param_of
from cdfsl_bench.report.table.labels import settings

Params = Mapping[str, Any]


def searched_values(spec: Mapping[str, Any], names: list[str]) -> dict[str, Values]:
    """For each named dimension of a stored sweep, its `Numbers`, or its choices as trials store them."""
    written = (spec.get("search") or {}).get("space")
    searched = Space.checked(written).searched() if written else {}
    found: dict[str, Values] = {}
    for name in names:
        values = searched.get(name) or searched.get(name.partition(".")[0], ())
        found[name] = values if isinstance(values, Numbers) else tuple(map(param_of, values))
    return found


def in_effect(params: Params) -> dict[str, Any]:
    """Without the parameters that another has switched off."""
    at_default = {
        name for name, value in params.items() if name in OPTIONS and value == OPTIONS[name].default
    }
    return {
        name: value
        for name, value in params.items()
        if name not in OPTIONS or OPTIONS[name].switch not in at_default
    }


def _is_temperature(name: str, value: Any) -> bool:
    """`tau.all`, and a choice among lists, which is stored as text, are shown as other parameters are."""
    return bool(re.fullmatch(r"tau\.[0-9]+(\+[0-9]+)*", name)) and isinstance(value, int | float | list)


def tau_of_params(params: Params) -> dict[int, Any]:
    """A trial's temperature, or one for each head, in each searched block. `tau.0+1` sets two blocks."""
    tau = {
        int(block): value
        for name, value in params.items()
        if _is_temperature(name, value)
        for block in name.removeprefix("tau.").split("+")
    }
    return dict(sorted(tau.items()))


def besides_tau(params: Params) -> dict[str, Any]:
    """The parameters in effect that `tau_of_params` leaves."""
    return {name: value for name, value in in_effect(params).items() if not _is_temperature(name, value)}


def describe_params(params: Params) -> str:
    tau = {block: value for block, value in tau_of_params(params).items() if value != 1}
    return settings(({"tau": tau} if tau else {}) | besides_tau(params)) or "every tau at 1"


def one_value_each(params: Params) -> dict[str, Any]:
    """Temperatures that were fitted for each head give way to their mean."""
    return {name: mean(value) if isinstance(value, list) else value for name, value in params.items()}


def by_head(params: Params) -> dict[str, float]:
    """The temperatures that `one_value_each` averages, under names such as `tau.11.head0`."""
    return {
        f"{name}.head{head}": tau
        for name, value in params.items()
        if isinstance(value, list)
        for head, tau in enumerate(value)
    }
