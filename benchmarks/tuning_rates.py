"""Which rate suits LoRA and LayerNorm tuning? It looks at the source's validation classes, and at no target.

    python -m benchmarks.tuning_rates miniimagenet.zip

At 64 pixels the backbone is far enough from its training images to have something to learn.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels
from cdfsl_bench.fewshot.episodes import draw_episodes, make_protocol
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Finetune
from cdfsl_bench.records.protocol import Sampling

MODEL, SIZE = "vit_small_patch16_224.dino", 64
RATES = {"lora": (2e-4, 1e-3, 5e-3), "norms": (2e-4, 1e-3, 5e-3, 2e-2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--workdir", type=Path, default=Path("cdfsl-runs"))
    arguments = parser.parse_args()
    workdir = Workdir(arguments.workdir)
    builder = Builder(workdir, Path.cwd())
    pool = builder.open(Data(data=str(arguments.source.resolve()), split="val"))
    method = builder.build({"model": MODEL, "image_size": SIZE})
    protocol = make_protocol(pool, Sampling(queries=30, episodes=arguments.episodes), SIZE)
    pixels = torch.tensor(load_pixels(pool, protocol.preprocessing, workdir.cache))
    episodes = draw_episodes(pool.labels, protocol)
    answers = torch.from_numpy(np.array(episodes.answers)).long()

    recipes = [Finetune(scope="norms", steps=1, lr=0, head_lr=0)]
    recipes += [Finetune(scope=scope, lr=rate) for scope, rates in RATES.items() for rate in rates]
    print("| Scope | Rate | Accuracy | Loss on the queries |\n|---|--:|--:|--:|")
    for recipe in recipes:
        tuner = Tuner(method.replace(finetune=recipe), workdir, torch.device("cpu"))
        logits = tuner.tuned(pixels[episodes.support], range(len(answers)), flips=True)(
            pixels[episodes.query]
        )
        accuracy = 100 * (logits.argmax(dim=-1) == answers).float().mean()
        loss = functional.cross_entropy(logits.mT, answers)
        scope = recipe.scope if recipe.lr else "none"
        print(f"| {scope} | {recipe.lr:g} | {accuracy:.1f} | {loss:.3f} |", flush=True)


if __name__ == "__main__":
    main()
