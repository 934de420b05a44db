"""What the target works out for the dashboard."""

import pytest

from orchestrator.protocol.curves import COUNT, HIGH, LOW, MEAN, X, thinned
from orchestrator.tui.widgets.plot import smoothed


@pytest.fixture
def client(local, monkeypatch):
    with local.client(monkeypatch) as client:
        yield client


def whole(client, run):
    curves = client.curves(run)
    while not curves.final:
        curves = client.curves(run, curves)
    return curves


def test_many_points_become_few_and_keep_their_spike_and_their_rare_metric(client):
    script = """if 1:
        import os
        with open(os.environ["ORCHESTRATOR_METRICS"], "a") as file:
            for step in range(200_000):
                file.write('{"step": %d, "loss": %d}\\n' % (step, 900 if step == 77_777 else 2))
            file.write('{"tau": 3.5, "loss": NaN, "note": "done", "huge": 1e300}\\nnot json\\n')
    """
    curves = whole(client, client.wait(client.run(["python", "-c", script])))
    (loss,) = thinned(curves.points["loss"], 1)
    assert len(curves.points["loss"]) <= 1600
    assert (loss[LOW], loss[HIGH], loss[COUNT]) == (2, 900, 200_000)
    assert (loss[X], loss[MEAN]) == pytest.approx((99_999.5, 2 + 898 / 200_000))
    assert curves.points["tau"] == [[199_999, 3.5, 3.5, 3.5, 1]]
    assert (curves.last, curves.axis, curves.sampled) == ({"loss": 2, "tau": 3.5}, "step", False)


def test_a_huge_log_is_sampled_from_end_to_end_and_searched_whole(client):
    script = "echo Needle; yes loss=1 | head -c 21000000; echo nEEdle; yes loss=3 | head -c 21000000"
    run = client.wait(client.run(["sh", "-c", script]))
    curves, trend = whole(client, run), client.trend(run)
    assert curves.sampled and [curves.points["loss"][at][MEAN] for at in (0, -1)] == [1, 3]
    assert (trend["metric"], trend["values"][0], trend["values"][-1]) == ("loss", 1, 3)

    def find(offset, backwards):
        found = None
        while found is None and offset is not None:
            found, offset = client.search_log(run, "needle", offset, backwards=backwards)
        return found

    second = 21_000_007
    assert [find(0, False), find(1, False), find(second + 1, False)] == [0, second, None]
    assert [find(2 * second, True), find(second, True), find(0, True)] == [second, 0, None]
    assert (
        find(second + 3 - (1 << 20), False) == find(second + 3 + (1 << 20), True) == second
    )  # across blocks


@pytest.mark.parametrize(
    ("script", "progress"),
    [
        ("printf '\\r 10%%|#   |\\r 45%%|##  |'", 0.45),
        ("echo Epoch 3/4", 0.75),
        ("echo step 5 loss=1 # --max_steps 20", 0.25),
        ("echo step 5 loss=1 # --eval_steps 20", None),
    ],
)
def test_progress(client, script, progress):
    assert client.trend(client.wait(client.run(["sh", "-c", script])))["progress"] == progress


def test_smoothing_does_not_start_from_zero():
    assert smoothed([4, 4, 11], 0.5) == [4, 4, 8]
