"""Training on two CPU ranks, which meet through a file and talk on loopback."""

import os
import signal
import sys
import tempfile

import torch
import torch.distributed as dist

# Left to DDP to import, this would keep the process group for ever, in its default arguments. One
# of gloo's threads could then still be running as Python exits, which aborts the process.
import torch.distributed.nn
from torch.multiprocessing.spawn import ProcessException, start_processes
from torch.nn.parallel import DistributedDataParallel

from trajfeed.shards import Dataset, TrajfeedError
from trajfeed.stream import GridTokenizer, StreamLoader, T2VecCollate, TrajectoryStream
from trajfeed.tools.demo.model import T2Vec
from trajfeed.tools.demo.preparation import say

_RANKS = 2
_MAX_POINTS = 2048


def train(dataset: Dataset, tokenizer: GridTokenizer, epochs: int) -> None:
    # Taking a batch here also compiles the kernels once, for both ranks to load.
    batch = next(iter(_stream(dataset, tokenizer, rank=0)))
    say(f"4. Streamed a batch of perturbed and clean tokens, of at most {_MAX_POINTS:,} points:")
    say(f"   {batch}")
    say(f"5. Training a t2vec-style GRU on {_RANKS} ranks:")
    with tempfile.TemporaryDirectory() as meeting:
        arguments = os.path.join(meeting, "ranks"), dataset, tokenizer, epochs
        try:
            start_processes(_rank, arguments, _RANKS, daemon=True)
        except ProcessException as error:
            cause = str(error).strip().splitlines()[-1]
            raise TrajfeedError(f"Rank {error.error_index} of the demo failed: {cause}") from None


def _stream(dataset: Dataset, tokenizer: GridTokenizer, rank: int) -> TrajectoryStream:
    collate = T2VecCollate(tokenizer)
    return TrajectoryStream(
        dataset, max_points=_MAX_POINTS, collate=collate, rank=rank, world_size=_RANKS
    )


def _rank(rank: int, meeting: str, dataset: Dataset, tokenizer: GridTokenizer, epochs: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a rank at once, and quietly
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    store = dist.FileStore(meeting, _RANKS)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=rank, world_size=_RANKS)
    # These outlive the group. If one of gloo's threads were left to free them, it would wait for
    # the GIL, which torch 2.6 holds while it waits for that thread to end.
    sums = torch.zeros(()), torch.zeros(len(dataset))
    _fit(rank, dataset, tokenizer, epochs, *sums)
    dist.destroy_process_group()


def _fit(
    rank: int,
    dataset: Dataset,
    tokenizer: GridTokenizer,
    epochs: int,
    total: torch.Tensor,
    seen: torch.Tensor,
) -> None:
    loader = StreamLoader(_stream(dataset, tokenizer, rank))
    model = DistributedDataParallel(T2Vec(len(tokenizer), tokenizer.pad))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    report = say if rank == 0 else lambda line: None

    first = None
    for epoch in range(epochs):
        total.zero_()
        seen.zero_()
        for batch in loader:
            losses = model(batch.src, batch.lengths, batch.target)[batch.valid]
            optimizer.zero_grad()
            (losses.sum() / loader.stream.mean_batch_size).backward()
            optimizer.step()
            first = first or losses.mean().item()
            total += losses.sum().detach()
            seen.index_add_(0, batch.index, batch.valid.float())
        dist.all_reduce(total)
        dist.all_reduce(seen)
        loss, once = total.item() / len(dataset), int((seen == 1).sum())
        report(
            f"   epoch {epoch}: loss {loss:.2f}, {len(loader)} steps a rank, "
            f"{once:,} of {len(dataset):,} trips seen exactly once"
        )
    report(f"The loss went from {first:.2f} at the first step to {loss:.2f} in the last epoch.")
