"""The model, classifier and optimiser of one job, and one step with them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdfsl_bench.encoder.base import Encoder
from cdfsl_bench.encoder.hardware import Chunks, autocast, pick_batch_size
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Adjustment, Training
from cdfsl_bench.records.plugins import blaming, load_plugin
from cdfsl_bench.records.values import Precision

Loss = Callable[[Callable[[Tensor], Tensor], nn.Linear, Tensor, Tensor], Tensor]


def cross_entropy(
    backbone: Callable[[Tensor], Tensor], classifier: nn.Linear, images: Tensor, labels: Tensor
) -> Tensor:
    """The default loss. A user's own has the same arguments."""
    return functional.cross_entropy(classifier(backbone(images)), labels)


def draw_abandonment(depth: int, probability: float, generator: torch.Generator) -> Adjustment:
    """Each block gets tau = 0 with this probability, else 1."""
    abandoned = torch.rand(depth, generator=generator) < probability
    return Adjustment(tau=dict.fromkeys(abandoned.nonzero()[:, 0].tolist(), 0.0))


class Trainer:
    def __init__(
        self,
        encoder: Encoder,
        classes: int,
        options: Training,
        precision: Precision,
    ) -> None:
        self.encoder, self.options = encoder.train(), options
        self.classifier = nn.Linear(encoder.dim, classes).to(encoder.device)
        self.precision = precision
        self.loss: Loss = load_plugin(options.loss) if options.loss else cross_entropy
        self.chunks = Chunks(options.batch_size)
        if not (options.loss or encoder.hook) and encoder.device.type == "cpu":
            # Chunks are faster and far smaller here. A user's loss or hook may mix images, so it gets them all.
            self.chunks.size = min(
                options.batch_size, 2 * pick_batch_size(encoder.device, encoder.token_count)
            )
        # A hook's parameters start from nothing, as the classifier's do.
        new = encoder.hook.parameters() if encoder.hook else ()
        self.optimiser = torch.optim.AdamW(
            [
                {"params": encoder.net.parameters(), "lr": options.backbone_lr},
                {"params": [*self.classifier.parameters(), *new], "lr": options.head_lr},
            ],
            weight_decay=options.weight_decay,
            fused=True,
        )

    def step(self, images: Tensor, labels: Tensor, adjustment: Adjustment) -> Tensor:
        """One update; returns the loss. A batch that does not fit in memory is taken in chunks."""

        def backbone(pixels: Tensor) -> Tensor:
            with self.encoder.blame():
                return self.encoder(pixels, adjustment)

        def backward(chunk: Tensor, answers: Tensor) -> Tensor:
            own, hook = self.options.loss, self.encoder.hook
            with autocast(self.encoder.device, self.precision), blaming(own):
                loss = self.loss(backbone, self.classifier, chunk, answers)
            if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
                name = f'"{own.name}"' if own else "the training loss"
                raise WorkError(
                    f"{name} must return one number, as a tensor with a gradient, not {loss!r:.80}."
                )
            loss = loss * (len(chunk) / len(images))
            with blaming(own, hook.plugin if hook else None):
                loss.backward()
            return loss.detach()

        losses = self.chunks.map(backward, images, labels, before=self.optimiser.zero_grad)
        self.optimiser.step()
        return torch.stack(losses).sum()

    def state(self) -> dict[str, Tensor]:
        """Everything that the next step depends on, as flat tensors."""
        state = {f"vit/{name}": each for name, each in self.encoder.state_dict().items()}
        state |= {f"classifier/{name}": each for name, each in self.classifier.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            state |= {f"optimiser/{index}/{name}": each for name, each in moments.items()}
        return {name: each.to("cpu", copy=True).contiguous() for name, each in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): each.clone()
                for name, each in state.items()
                if name.startswith(prefix)
            }

        self.encoder.load_state_dict(under("vit/"))
        self.classifier.load_state_dict(under("classifier/"))
        indices = {int(name.split("/")[1]) for name in state if name.startswith("optimiser/")}
        moments = {index: under(f"optimiser/{index}/") for index in indices}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
