"""The values that keys leave out, by record and field. Only hashing reads this table.

Stored results are found by their keys, so no value here may change. A new field gets an entry with the value under
which it has no effect, and then every stored key stays valid. What users get by default is a separate matter.
A record that stands inside another is given by what its own key covers.
"""

from typing import Any

OMITTED: dict[str, dict[str, Any]] = {
    "Adjustment": {"tau": {}, "mask_cls_from": None, "mask_mode": "renormalize"},
    "Architecture": {"norm_eps": None, "pooling": "cls"},
    "Blocks": {"cls": (), "mean": ()},
    "Data": {
        "pattern": None,
        "file_column": None,
        "label_column": None,
        "group_column": None,
        "groups": "auto",
        "names": None,
        "template": (),
    },
    "Finetune": {
        "scope": "all",
        "blocks": 1,
        "rank": 2,
        "alpha": 1.0,
        "classifier": "linear",
        "steps": 50,
        "lr": None,
        "head_lr": 1e-3,
        "episodes": None,
    },
    "Method": {
        "training": None,
        "hook": None,
        "adjustment": {},
        "readout": {},
        "features": "last",
        "metric": None,
        "head": "prototype",
        "finetune": None,
        "text": None,
    },
    "Metric": {"labelled": True},
    "Numbers": {"values": (), "low": None, "high": None, "step": None, "log": False},
    "Plugin": {"transductive": False, "shuffled": False, "keywords": {}},
    "Preprocessing": {"crop": True},
    "Protocol": {"test_split": None, "prompts": None},
    "Readout": {"weight": 0.0, "discard_ratio": 0.0, "fusion": "mean"},
    "Reducing": {"reduce": False},
    "Sampling": {
        "ways": 5,
        "shots": 5,
        "queries": 15,
        "episodes": 2000,
        "seed": 0,
        "query_shares": "balanced",
        "groups": "ignored",
    },
    "Scope": {
        "sampling": {},
        "groups": "auto",
        "classes": 10,
        "images_per_class": 20,
        "curve_tau": (0, 0.5, 2),
    },
    "SearchSpec": {
        "selection": "held-out-images",
        "objective": "accuracy",
        "sampler": "blockwise",
        "images_per_class": 100,
        "episodes": 2000,
        "prune_margin": None,
        "finalists": 0,
        "scheduler": None,
    },
    "TauSpace": {"blocks": None},
    "Training": {
        "abandonment": 0.0,
        "draw": "step",
        "epochs": 50,
        "batch_size": 128,
        "backbone_lr": 1e-6,
        "head_lr": 1e-3,
        "weight_decay": 0.0,
        "loss": None,
        "seed": 0,
    },
}
