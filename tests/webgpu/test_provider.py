"""--provider: fits, replays and evaluations on a plugin provider, inside the sandbox."""

import device
import numpy as np
import pytest
from builders import Graph, conv_net, dense_net, run, samples, sqnr_db
from harness import Daemon

MODEL = conv_net(size=8)


@pytest.fixture(scope="module")
def with_provider(tmp_path_factory):
    running = Daemon(tmp_path_factory.mktemp("provider"), "--provider", device.LIBRARY).start()
    yield running
    running.kill()


def test_a_fit_names_its_provider_and_finds_the_ranges_of_the_cpu(daemon, with_provider):
    data, ranges = samples(MODEL, 16), []
    for server, name in (daemon, "CPUExecutionProvider"), (with_provider, device.NAME):
        calibration = server.calibrate(MODEL)
        assert server.fit(calibration, data)["result"]["provider"] == name
        ranges.append(server.ranges(calibration, method="minmax")["ranges"])
    assert ranges[0].keys() == ranges[1].keys()
    for name, expected in ranges[0].items():
        assert np.allclose(ranges[1][name], expected, rtol=1e-4, atol=1e-6), name
    assert not [line for line in with_provider.log() if "sandbox" in line["event"]]


def test_shards_from_two_providers_merge(daemon, with_provider):
    shard = with_provider.calibrate(MODEL, samples(MODEL, 8, seed=3))
    export = with_provider.get(f"/v1/calibrations/{shard}/statistics").expect(200).body
    whole = daemon.calibrate(MODEL, samples(MODEL, 8))
    daemon.post(f"/v1/calibrations/{whole}/statistics", data=export).expect(200)
    assert daemon.ranges(whole)["samples"] == 16


def test_replays_on_the_provider_give_as_good_a_model_for_the_cpu(daemon, with_provider):
    data, held_out = samples(MODEL, 16), samples(MODEL, 32, seed=2)
    expected, figures = run(MODEL, held_out)["logits"], []
    for server in daemon, with_provider:
        result = server.quantize(
            server.calibrate(MODEL, data), form="static", rounding="compensated"
        )
        figures.append(sqnr_db(expected, run(result.model, held_out)["logits"]))
    assert result.report["provider"] == result.report["fits"][0]["provider"] == device.NAME
    assert result.report["check"]["provider"] == "CPUExecutionProvider"
    assert figures[1] > figures[0] - 1


def test_an_evaluation_runs_on_the_provider(with_provider):
    data, held_out = samples(dense_net()), samples(dense_net(), 8, seed=2)
    result = with_provider.quantize(with_provider.calibrate(dense_net(), data), target="webgpu")
    assert result.report["check"]["provider"] == device.NAME
    scored = with_provider.evaluate(
        job=result.job["id"], dataset=with_provider.upload_dataset(held_out)
    )
    assert scored["provider"] == device.NAME
    assert scored["sqnr_db"] == pytest.approx(result.report["check"]["sqnr_db"], abs=3)


def test_a_provider_that_takes_no_node_fails_the_fit(with_provider):
    g = Graph(opset=17)
    model = g.model({g.op("Softsign", g.input("x", ["N", 4])): ["N", 4]})
    fit = with_provider.start_fit(with_provider.calibrate(model), samples(model))
    problem = with_provider.failure(fit)
    assert problem["code"] == "provider_unused" and device.NAME in problem["detail"]


@pytest.mark.parametrize("lacking", ["device", "driver"])
def test_a_provider_that_cannot_start_never_leaves_the_work_to_the_cpu(start_daemon, lacking):
    env = {"VK_ICD_FILENAMES": "/missing.json"}
    if lacking == "device":
        env["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "0"
    server = start_daemon("--provider", device.LIBRARY, env=env)
    form = [("model", dense_net()), ("data", samples(dense_net()))]
    problem = server.failure(server.post("/v1/quantize", form=form))
    assert problem["code"].startswith("provider_") and "webgpu" in problem["detail"].lower()
