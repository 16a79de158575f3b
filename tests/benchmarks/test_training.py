import json

from benchmarks import training


def test_a_tiny_run_measures_all_three_feeds(tmp_path):
    figures = json.loads(json.dumps(training.run(0.01, 1, tmp_path)))
    assert set(figures["steps_a_second"]) == {"stream", "memory", "unbucketed"}
    assert figures["padding"]["stream"] < figures["padding"]["unbucketed"]
    assert "Stream over memory" in training.show(figures)
