"""Adam and its rate schedules, without torch's `Optimizer` class.

That class imports torch's compiler, which takes as long as a small fit. Tests hold these to torch's own values.
"""

import math
from collections.abc import Iterable

import torch
from torch.optim.adam import adam

from gcbm_toolkit.core.config import TrainConfig


class Adam:
    """torch's fused Adam step, after clipping the gradients' norm.

    The parameters become views of one buffer, so that a step is a few calls. If they have a first axis of `folds`,
    each fold has a row of the buffer, and its own norm and rate. One with no gradient counts as having zeros.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float, clip: float, folds: int = 1) -> None:
        self.weight_decay, self.clip = weight_decay, clip
        # Largest first, so that no scalar spoils the matrices' alignment.
        self.parameters = sorted((each for each in parameters if each.requires_grad), key=lambda each: -each.numel())
        buffer = torch.cat([parameter.detach().reshape(folds, -1) for parameter in self.parameters], dim=1)
        parts = buffer.split([parameter.numel() // folds for parameter in self.parameters], dim=1)
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data = part.view(parameter.shape)
        # For each fold: its weights, the two running moments and the number of steps.
        self.states = [(row, torch.zeros_like(row), torch.zeros_like(row), row.new_zeros(())) for row in buffer]

    def step(self, loss: torch.Tensor, rates: list[float]) -> None:
        found = torch.autograd.grad(loss.sum(), self.parameters, materialize_grads=True)
        gradients = torch.cat([gradient.reshape(len(rates), -1) for gradient in found], dim=1)
        gradients.mul_((self.clip / (torch.linalg.vector_norm(gradients, dim=1, keepdim=True) + 1e-6)).clamp_(max=1))
        for (weights, means, squares, steps), gradient, lr in zip(self.states, gradients, rates, strict=True):
            adam(
                [weights],
                [gradient],
                [means],
                [squares],
                [],
                [steps],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )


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
