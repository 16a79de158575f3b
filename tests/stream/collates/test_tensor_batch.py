import copy
import os
import pickle

import pytest
import torch
from torch.utils.data import DataLoader

from trajfeed.stream import TensorBatch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def sample(_=None):
    fields = {"index": torch.arange(3), "lengths": torch.tensor([2, 1, 2]), "x": torch.ones(3, 2)}
    return TensorBatch(**fields, id=["a", "b", None], views=[TensorBatch(fields)])


def test_it_is_a_mutable_mapping_with_attributes():
    batch = sample()
    batch.y = batch["x"] * 2
    del batch["views"], batch.id
    assert list(batch) == ["index", "lengths", "x", "y"]
    assert (batch.batch_size, len(batch), batch.get("z"), "y" in dir(batch)) == (3, 4, None, True)
    assert type(batch.select("y")) is dict
    assert batch.select("y", "x") == {"y": batch["y"], "x": batch.x}
    assert "x=float32[3, 2]" in repr(batch)
    assert TensorBatch(src=torch.ones(5, 2)).batch_size == 5
    with pytest.raises(AttributeError, match="no field 'src'; its fields are: index, lengths"):
        _ = batch.src
    with pytest.raises(KeyError, match="no field 'src'"):
        batch.select("src")


def test_batches_compare_by_their_values():
    assert sample() == sample()
    for name, value in (("x", torch.zeros(3, 2)), ("x", torch.ones(3)), ("id", ["a"]), ("z", 1)):
        assert sample() != TensorBatch(sample(), **{name: value})


def test_a_copy_has_its_own_fields_and_a_deep_one_its_own_tensors():
    batch = sample()
    shallow, deep = copy.copy(batch), copy.deepcopy(batch)
    shallow.z = 1
    deep.x.zero_()
    assert (batch == sample(), shallow.x is batch.x) == (True, True)


def test_to_moves_all_but_lengths_and_casts_only_floats():
    batch = sample()
    for moved in (batch.to("meta", non_blocking=True), batch.to(device=torch.device("meta"))):
        for part in (moved, moved.views[0]):
            assert (part.x.is_meta, part.index.is_meta, part.lengths.is_cpu) == (True, True, True)
            assert part.x.dtype == torch.float32
    assert (moved.id, batch.x.is_cpu) == (batch.id, True)
    half = moved.to(torch.float16)
    assert (half.x.dtype, half.x.is_meta, half.index.dtype) == (torch.float16, True, torch.int64)
    assert batch.to("meta", dtype=torch.float64).x.dtype == torch.float64


@pytest.mark.parametrize(
    "tensor",
    [
        *(torch.tensor([0, edge]).repeat(600) for edge in (2**15 - 1, 2**15, 2**31, 2**63 - 1)),
        *(torch.tensor([0, edge]).repeat(600) for edge in (-(2**15), -(2**15) - 1, -(2**63))),
        torch.arange(6000).view(60, 100).T[::2],
        torch.tensor([True, False]),
        torch.tensor(3.5),
        torch.empty(0, 4),
        torch.linspace(0, 1, 9, dtype=torch.bfloat16),
        torch.ones(2, requires_grad=True),
    ],
)
def test_a_pickled_tensor_comes_back_the_same_and_writable(tensor):
    back = pickle.loads(pickle.dumps(TensorBatch(x=tensor))).x
    assert (back.dtype, back.requires_grad) == (tensor.dtype, tensor.requires_grad)
    assert torch.equal(back, tensor)
    back.detach().zero_()


def test_token_ids_travel_narrowed():
    assert len(pickle.dumps(TensorBatch(src=torch.randint(30_000, (256, 100))))) < 52_000


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_batches_from_a_worker_hold_no_file_descriptors():
    before = len(os.listdir("/proc/self/fd"))
    kept = list(DataLoader(range(300), collate_fn=sample, num_workers=1))
    assert len(os.listdir("/proc/self/fd")) < before + 20
    assert all(type(batch) is TensorBatch and batch == sample() for batch in kept)


def test_pinning_reaches_every_tensor(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 1)  # needs no GPU
    pinned = sample().pin_memory()
    assert pinned.x.min() == pinned.views[0].x.min() == pinned.lengths.min() == 2


@needs_gpu
@pytest.mark.parametrize("workers", [0, 1])
def test_pinned_batches_move_to_the_gpu_and_lengths_stay(workers):
    for batch in DataLoader(range(3), collate_fn=sample, num_workers=workers, pin_memory=True):
        assert batch.x.is_pinned()
        assert batch.views[0].x.is_pinned()
        moved = batch.to("cuda", non_blocking=True)
        assert (moved.x.is_cuda, moved.views[0].x.is_cuda, moved.lengths.is_cpu) == (True,) * 3
        torch.nn.utils.rnn.pack_padded_sequence(moved.x, moved.lengths, True, False)
        assert moved.to("cpu") == batch.to(0).pin_memory().to("cpu") == sample()
