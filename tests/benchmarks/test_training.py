import json

from benchmarks import training


def test_a_tiny_run_measures_every_feed_and_every_way_of_batching(tmp_path):
    figures = json.loads(json.dumps(training.run(0.01, 1, tmp_path)))
    assert set(figures["steps_a_second"]) == {"stream", "memory", "unbucketed"}
    assert figures["padding"]["stream"] < figures["padding"]["unbucketed"]
    assert "Stream over memory" in training.show(figures)
    ways = figures["gpt"]["ways"]
    assert len({way["real_tokens"] for way in ways.values()}) == 1  # the same work for all
    assert (len(ways), ways["pack=128"]["shapes"]) == (5, 1)
