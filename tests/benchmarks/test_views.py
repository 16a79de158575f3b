import json

from benchmarks import views as benchmark


def test_the_benchmark_of_views_gives_its_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "in_own_process", lambda function, *given: function(*given))
    figures = json.loads(json.dumps(benchmark.run(0.001, 1, tmp_path)))
    assert figures["half"]["parquet"]["ratio"]["median"] > 0
    assert "of the plain rate" in benchmark.show(figures)
