"""From the options that a user writes to frozen methods."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cdfsl_bench.records.method import Adjustment, Method, Readout
from cdfsl_bench.records.plugins import resolve_plugin

READOUT_OPTIONS = {"readout_weight": "weight", "discard_ratio": "discard_ratio", "fusion": "fusion"}


def apply_options(method: Method, options: Mapping[str, Any], plugin_folder: Path) -> Method:
    """Change a method's adjustment, read-out, head and fine-tuning. `tau` changes only the blocks it names."""
    tau = dict(options.get("tau", {}))
    everywhere = dict.fromkeys(range(method.backbone.depth), tau.pop("all")) if "all" in tau else {}
    adjustment = method.adjustment.model_dump()
    adjustment |= {name: options[name] for name in ("mask_cls_from", "mask_mode") if name in options}
    adjustment["tau"] |= everywhere | {int(block): value for block, value in tau.items()}
    head = options.get("head", method.head)
    return method.replace(
        adjustment=Adjustment.checked(adjustment),
        readout=readout_of(options, method.readout),
        head=resolve_plugin(head, plugin_folder) if isinstance(head, str) and ":" in head else head,
        finetune=options.get("finetune", method.finetune),
    )


def readout_of(options: Mapping[str, Any], base: Readout) -> Readout:
    return base.replace(
        **{field: options[name] for name, field in READOUT_OPTIONS.items() if name in options}
    )
