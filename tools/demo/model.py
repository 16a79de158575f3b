"""A small t2vec: it reads a noisy trip, and must spell out the clean one."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class T2Vec(nn.Module):
    """A GRU encoder and decoder over `tokens` ids, of which `pad` is padding."""

    def __init__(self, tokens: int, pad: int, width: int = 64) -> None:
        super().__init__()
        self.pad = pad
        self.embedding = nn.Embedding(tokens, width)
        self.encoder = nn.GRU(width, width, batch_first=True)
        self.decoder = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, tokens)

    def embed(self, src: Tensor, lengths: Tensor) -> Tensor:
        """[B, width]: the encoder's state after each trip's last token."""
        states: Tensor = self.encoder(self.embedding(src))[0]
        last = lengths.to(src.device, non_blocking=True) - 1
        return states[torch.arange(len(src), device=src.device), last]

    def forward(self, src: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        """[B]: each trip's loss, as the mean over its own tokens."""
        states, _ = self.decoder(self.embedding(target[:, :-1]), self.embed(src, lengths)[None])
        wanted = target[:, 1:]
        logits = self.output(states).flatten(0, 1)
        losses = cross_entropy(logits, wanted.flatten(), ignore_index=self.pad, reduction="none")
        return losses.view_as(wanted).sum(1) / (wanted != self.pad).sum(1)
