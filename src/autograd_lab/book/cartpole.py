"""Experience for an actor-critic, from Gymnasium's CartPole-v1."""

from collections import deque
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from autograd_lab._support.extras import require

REWARD = 0.1
DISCOUNT = 0.97


class Moves(NamedTuple):
    """One row for each move: what was seen, what was done, and the discounted reward after it."""

    states: Tensor
    actions: Tensor
    returns: Tensor


class Games:
    """Games played side by side. Each starts again when it ends, and pays `REWARD` a move."""

    def __init__(self, seed: int, count: int = 32) -> None:
        self._games = require("gymnasium", "book").make_vec(
            "CartPole-v1", count, vectorization_mode="vector_entry_point"
        )
        self._states, _ = self._games.reset(seed=seed)
        self._live = np.ones(count, dtype=bool)
        self._ages = np.zeros(count)
        self._lengths: deque[float] = deque(maxlen=count)

    @property
    def length(self) -> float:
        """The mean number of moves in the games that ended last, or so far if none has."""
        return fmean(self._lengths or self._ages)

    @torch.no_grad()
    def play(self, actor: nn.Module, critic: nn.Module, moves: int = 16) -> Moves:
        """Let the actor move in every game. The critic estimates the reward still to come."""
        like = next(actor.parameters())
        rounds = []
        for _ in range(moves):
            states, live = torch.tensor(self._states).to(like), self._live
            actions = torch.multinomial(actor(states).softmax(1), 1)[:, 0]
            fell = self._move(actions.cpu().numpy())
            rounds.append((states, actions, torch.tensor(live), torch.tensor(fell)))
        states, actions, played, falls = (
            torch.stack(each).to(like.device) for each in zip(*rounds, strict=True)
        )
        values = critic(torch.cat([states, torch.tensor(self._states).to(like)[None]]))[..., 0]
        ahead, returns = values[-1], []
        for n in reversed(range(moves)):
            # After a game ends, Gymnasium spends a round on its last state and ignores the move.
            ahead = torch.where(played[n], REWARD + DISCOUNT * ahead * ~falls[n], values[n])
            returns.append(ahead)
        return Moves(states[played], actions[played], torch.stack(returns[::-1])[played])

    def _move(self, actions: np.ndarray) -> np.ndarray:
        self._ages += self._live
        self._states, _, fell, timed_out, _ = self._games.step(actions)
        self._live = ~(fell | timed_out)
        self._lengths.extend(self._ages[~self._live])
        self._ages[~self._live] = 0
        return np.asarray(fell)
