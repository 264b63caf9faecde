"""Adam and its rate schedules, without torch's `Optimizer` class.

That class imports torch's compiler, which takes as long as a small fit. Tests hold these to torch's own values.
"""

import math
from collections.abc import Iterable

import torch
from torch.optim.adam import adam

from gcbm_toolkit.core.config import TrainConfig


class Adam:
    """torch's fused Adam step, after clipping the gradients' norm."""

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float, clip: float) -> None:
        self.weight_decay, self.clip = weight_decay, clip
        # For each: the two running moments and the number of steps.
        self.states = {p: (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros(())) for p in parameters}

    def step(self, loss: torch.Tensor, lr: float) -> None:
        loss.backward()
        gradient_of = {parameter: parameter.grad for parameter in self.states if parameter.grad is not None}
        used, gradients = list(gradient_of), list(gradient_of.values())
        means, squares, steps = map(list, zip(*(self.states[parameter] for parameter in used), strict=True))
        with torch.no_grad():
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            torch._foreach_mul_(gradients, (self.clip / (norm + 1e-6)).clamp_(max=1))
            adam(
                used,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        for parameter in used:
            parameter.grad = None


class Schedule:
    """The learning rate, which a subclass may change after each step or each epoch."""

    lr: float

    def end_step(self) -> None:
        pass

    def end_epoch(self, loss: float) -> None:
        pass


class Plateau(Schedule):
    """The paper's: lower the rate when the training loss has not fallen by a tenth for a while."""

    def __init__(self, settings: TrainConfig) -> None:
        self.settings, self.lr = settings, settings.lr
        self.least_loss, self.stalled, self.cooling = math.inf, 0, 0

    def end_epoch(self, loss: float) -> None:
        self.stalled += 1
        if loss < 0.9 * self.least_loss:
            self.least_loss, self.stalled = loss, 0
        if self.cooling:
            self.cooling, self.stalled = self.cooling - 1, 0
        if self.stalled > self.settings.lr_patience:
            self.lr = min(self.lr, max(self.lr * self.settings.lr_factor, 1e-6))
            self.cooling, self.stalled = self.settings.lr_cooldown, 0


class OneCycle(Schedule):
    """Smith and Topin 2019: half a cosine up to the peak over 15% of the steps, and half a cosine down."""

    def __init__(self, peak: float, steps: int) -> None:
        self.peak, self.lr, self.taken = peak, peak / 25, 0
        self.last, self.turn = max(steps, 20) - 1, 0.15 * max(steps, 20) - 1

    def end_step(self) -> None:
        self.taken += 1
        if self.taken <= self.turn:
            start, end, done = self.peak / 25, self.peak, self.taken / self.turn
        else:
            start, end, done = self.peak, self.peak / 25 / 1e4, (self.taken - self.turn) / (self.last - self.turn)
        self.lr = end + (start - end) / 2 * (math.cos(math.pi * done) + 1)
