"""PlaNet at its published sizes in plain PyTorch: what benchmark.py measures against.

It needs `pip install torch==2.13.0`, which planetrun itself never uses.
"""

import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

BELIEF, STATE, HIDDEN, EMBEDDING = 200, 30, 200, 1024
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def gaussian(x: torch.Tensor) -> Normal:
    mean, std = x.chunk(2, -1)
    return Normal(mean, nn.functional.softplus(std) + 0.1, validate_args=False)


def mlp(*sizes: int) -> nn.Sequential:
    layers = [m for i in range(len(sizes) - 1) for m in (nn.Linear(*sizes[i : i + 2]), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class PlaNet(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        self.actions = actions
        down = [(3, 32), (32, 64), (64, 128), (128, 256)]
        up = [(EMBEDDING, 128, 5), (128, 64, 5), (64, 32, 6), (32, 3, 6)]
        self.encoder = nn.Sequential(
            *(m for c in down for m in (nn.Conv2d(*c, 4, 2), nn.ReLU())), nn.Flatten()
        )
        self.decoder = nn.Sequential(
            nn.Linear(BELIEF + STATE, EMBEDDING),
            nn.Unflatten(1, (EMBEDDING, 1, 1)),
            *[m for c in up for m in (nn.ConvTranspose2d(*c, 2), nn.ReLU())][:-1],
        )
        self.input = nn.Linear(STATE + actions, HIDDEN)
        self.cell = nn.GRUCell(HIDDEN, BELIEF)
        self.prior = mlp(BELIEF, HIDDEN, 2 * STATE)
        self.posterior = mlp(BELIEF + EMBEDDING, HIDDEN, 2 * STATE)
        self.reward = mlp(BELIEF + STATE, HIDDEN, HIDDEN, 1)
        self.optimizer = torch.optim.Adam(self.parameters(), 1e-3, eps=1e-4)

    def advance(
        self, belief: torch.Tensor, state: torch.Tensor, action: torch.Tensor
    ) -> torch.Tensor:
        return self.cell(self.input(torch.cat([state, action], -1)).relu(), belief)

    def update(self, frames: torch.Tensor, actions: torch.Tensor, rewards: torch.Tensor) -> float:
        """One gradient step on time-major uint8 frames `[T, B, 3, 64, 64]`."""
        length, size = rewards.shape
        frames, actions, rewards = (x.to(DEVICE) for x in (frames, actions, rewards))
        target = ((frames // 8 + torch.rand(frames.shape)) / 32 - 0.5).flatten(0, 1)
        embeddings = self.encoder(target).unflatten(0, (length, size))
        belief, state = torch.zeros(size, BELIEF), torch.zeros(size, STATE)
        features, divergences = [], []
        for embedding, action in zip(embeddings, actions, strict=True):
            belief = self.advance(belief, state, action)
            posterior = gaussian(self.posterior(torch.cat([belief, embedding], -1)))
            state = posterior.rsample()
            features.append(torch.cat([belief, state], -1))
            divergences.append(kl_divergence(posterior, gaussian(self.prior(belief))).sum(-1))
        joined = torch.cat(features)
        loss = (
            0.5
            * nn.functional.mse_loss(self.decoder(joined), target, reduction="sum")
            / len(joined)
            + 5 * nn.functional.mse_loss(self.reward(joined)[:, 0], rewards.flatten())
            + torch.stack(divergences).clamp(min=3).mean()
        )
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1000)
        self.optimizer.step()
        return loss.item()

    @torch.inference_mode()
    def act(self, frame: torch.Tensor) -> torch.Tensor:
        """A belief update and the published CEM, for one uint8 frame `[3, 64, 64]`."""
        horizon, candidates = 12, 1000
        now = self.advance(
            torch.zeros(1, BELIEF), torch.zeros(1, STATE), torch.zeros(1, self.actions)
        )
        embedding = self.encoder(frame[None].to(DEVICE) / 255 - 0.5)
        start = gaussian(self.posterior(torch.cat([now, embedding], -1))).mean
        mean, std = torch.zeros(horizon, 1, self.actions), torch.ones(horizon, 1, self.actions)
        for _ in range(10):
            plans = (mean + std * torch.randn(horizon, candidates, self.actions)).clamp(-1, 1)
            belief, state, total = now.expand(candidates, -1), start.expand(candidates, -1), 0
            for action in plans:
                belief = self.advance(belief, state, action)
                state = gaussian(self.prior(belief)).rsample()
                total = total + self.reward(torch.cat([belief, state], -1))[:, 0]
            best = plans[:, total.topk(100).indices]
            std, mean = torch.std_mean(best, 1, correction=0, keepdim=True)
        return mean[0, 0].cpu()
