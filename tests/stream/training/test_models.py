"""What fitted batches promise a model: packing changes no result, and few shapes compile."""

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.functional import cross_entropy

from benchmarks.gpt import Gpt
from tests.stream.training.language import grid_of, token_stream, trajectories_in
from trajfeed.stream import TensorBatch


@pytest.fixture(scope="module")
def model(trips):
    torch.manual_seed(0)
    return Gpt(len(grid_of(trips)), width=16, layers=2)


def test_with_our_mask_a_packed_trajectory_has_the_logits_and_loss_that_it_has_alone(trips, model):
    batch = next(iter(token_stream(trips, max_points=256, pack=64)))
    logits, total, labels = model.logits(batch), 0, 0
    for line, places in trajectories_in(batch):
        tokens = batch.input_ids[line, places]
        alone = model.logits(TensorBatch(input_ids=tokens[None]))[0]
        torch.testing.assert_close(logits[line, places], alone, atol=1e-5, rtol=0)
        total += cross_entropy(alone[:-1], tokens[1:], reduction="sum")
        labels += len(tokens) - 1
    assert batch.segment_ids.max() > 1
    torch.testing.assert_close(model(batch), total / labels)


@pytest.mark.parametrize(("way", "most"), [({"pack": 64}, 1), ({"shapes": 3}, 3)], ids=str)
def test_an_epoch_compiles_once_when_packed_and_once_a_shape_at_most(trips, model, way, most):
    torch.compiler.reset()
    compiled = torch.compile(model, backend=(counter := CompileCounter()), dynamic=False)
    stream = token_stream(trips, max_points=512, **way)
    for batch in stream:
        assert compiled(batch).isfinite()
    assert 1 <= counter.frame_count <= most < len(stream)
