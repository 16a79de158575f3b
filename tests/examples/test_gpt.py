from examples import gpt
from trajfeed.shards import write
from trajfeed.shards.synthetic import taxi_trips


def test_the_gpt_learns_and_a_second_run_goes_on_from_the_first(tmp_path, capsys):
    write(taxi_trips(300), url := tmp_path / "trips")
    write(taxi_trips(40, first=300), url, split="val", append=True)
    flags = [str(url), "--out", str(tmp_path / "run"), "--lines", "4", "--width", "32"]
    first = gpt.main([*flags, "--epochs", "1"])
    second = gpt.main([*flags, "--epochs", "2"])
    assert len(first) == 1
    assert second[-1] < first[0]
    assert "go on to" in capsys.readouterr().out
