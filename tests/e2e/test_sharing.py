"""Several tokens on one daemon."""

import copy

import pytest
from control import MODEL, data
from damage import flip, stored
from harness import run_calibd, wait_until

TOKENS = "ann:ann1,bob:bob1,viewer:viewer1:read-only,eve:eve1:own,eve:eve2:own:read-only"


def as_holders(daemon, *secrets):
    for secret in secrets:
        holder = copy.copy(daemon)
        holder.curl_flags = ["-H", f"Authorization: Bearer {secret}"]
        yield holder


@pytest.fixture
def shared(start_daemon):
    return start_daemon(env={"CALIBD_TOKENS": TOKENS})


def naming(resource):
    return [resource[field] for field in ("name", "labels", "pinned", "created_by")]


@pytest.mark.parametrize(("path", "file"), [("/v1/models", MODEL), ("/v1/datasets", data())])
def test_an_upload_changes_nothing_that_another_token_set(shared, path, file):
    ann, bob = as_holders(shared, "ann1", "bob1")
    ann.post(f"{path}?name=prod&pinned=true&label=team=a", data=file).expect(201)
    again = bob.post(f"{path}?name=x&pinned=false&label=team=b&label=run=7", data=file).expect(200)
    assert naming(again.json) == ["prod", {"team": "a", "run": "7"}, True, "ann"]
    own = ann.post(f"{path}?name=old&pinned=false&label=team=c", data=file).expect(200)
    assert naming(own.json) == ["old", {"team": "c", "run": "7"}, False, "ann"]
    assert bob.post(f"{path}?pinned=true", data=file).json["pinned"]


def routes(daemon, ids):
    for path, item in daemon.get("/openapi.json").json["paths"].items():
        for method in item.keys() - {"parameters"}:
            collection = path.split("/")[2] if path.startswith("/v1/") else None
            yield method.upper(), path, path.format(id=ids.get(collection), fit=ids["fit"])


def make_everything(holder):
    made = holder.calibrate(MODEL)
    fit = holder.fit(made, data())["result"]
    job = holder.quantize(made, check=False).job
    ids = {"models": job["model"], "datasets": fit["dataset"], "calibrations": made}
    return ids | {"jobs": job["id"], "fit": fit["fit"]}


def test_a_read_only_token_reads_everything_and_changes_nothing(shared):
    ann, viewer = as_holders(shared, "ann1", "viewer1")
    for method, route, path in routes(shared, make_everything(ann)):
        response = viewer.request(method, path)
        if method == "GET" or route.endswith("compute_ranges"):
            response.expect(200)
        else:
            assert "read-only" in response.problem(403, "forbidden"), route


def test_a_limited_token_meets_only_what_it_made(shared):
    ann, eve, eve_reading = as_holders(shared, "ann1", "eve1", "eve2")
    theirs = make_everything(ann)
    for method, route, path in routes(shared, theirs):
        if "{id}" in route:
            eve.request(method, path, {} if method in ("POST", "PATCH") else None).problem(
                404, "not_found"
            )
    eve.get("/metrics").problem(403, "forbidden")

    own = make_everything(eve)  # from the same files
    assert not set(own.values()) & set(theirs.values())
    made = f"/v1/calibrations/{own['calibrations']}"
    evaluation = {"job": own["jobs"], "dataset": own["datasets"]}
    for path, body in [
        ("/v1/calibrations", {"model": theirs["models"]}),
        ("/v1/calibrations", {"model": own["models"], "replay_from": theirs["calibrations"]}),
        (f"{made}/partial_fit", {"dataset": theirs["datasets"]}),
        (f"{made}/quantize", {"dataset": theirs["datasets"]}),
        (f"{made}/compute_ranges", {"dataset": theirs["datasets"]}),
        ("/v1/evaluations", evaluation | {"job": theirs["jobs"]}),
        ("/v1/evaluations", evaluation | {"dataset": theirs["datasets"]}),
        ("/v1/evaluations", evaluation | {"reference": theirs["models"]}),
    ]:
        eve.post(path, body).problem(404, "not_found")
    eve.evaluate(**evaluation)
    whole = eve.succeed(eve.post("/v1/quantize", form=[("model", MODEL), ("data", data())]))
    assert (whole["model"], whole["result"]["datasets"]) == (own["models"], [own["datasets"]])

    for collection in ("models", "datasets", "calibrations", "jobs"):
        for holder, creators in ((eve, {"eve"}), (eve_reading, {"eve"}), (ann, {"ann", "eve"})):
            items = holder.get(f"/v1/{collection}").json["items"]
            assert {item["created_by"] for item in items} == creators
        assert eve.get(f"/v1/{collection}?created_by=ann").json["items"] == []
    eve_reading.delete(made).problem(403, "forbidden")
    eve.delete(made).expect(204)


def test_a_limited_token_neither_runs_nor_hears_of_what_another_added(shared):
    ann, eve = as_holders(shared, "ann1", "eve1")
    same_bytes = ann.upload_dataset(data())
    own = make_everything(eve)
    made, model = own["calibrations"], own["models"]
    added = ann.fit(made, data(2, 100))
    private = added["result"]["dataset"]
    theirs = [same_bytes, private, added["id"], ann.create_calibration(model)]

    replayed = eve.post("/v1/calibrations", {"model": model, "replay_from": made}).expect(201)
    assert replayed.json["samples"] == 8
    held = eve.delete(f"/v1/models/{model}")
    assert made in held.problem(409, "in_use") and "another token" in held.text
    heard = [held.text, eve.get(f"/v1/calibrations/{made}/fits").text, eve.quantize(made).report]
    for dataset, words in ((private, "another token"), (own["datasets"], own["datasets"])):
        flip(stored(shared, dataset, "upload"))
        heard.append(eve.failure(eve.start_quantize(made, rounding="compensated")))
        assert words in heard[-1]["detail"]
    assert not [each for each in theirs if each in str(heard)]


def test_one_call_renews_the_uploads_that_were_stored_already(start_daemon):
    daemon = start_daemon()
    urls = [
        f"/v1/models/{daemon.upload_model(MODEL)}",
        f"/v1/datasets/{daemon.upload_dataset(data())}",
    ]
    job = daemon.succeed(daemon.post("/v1/quantize", form=[("model", MODEL), ("data", data())]))
    assert all(daemon.get(url).json["updated_at"] >= job["created_at"] for url in urls)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ci:secret:readonly", ":read-only, :own"),
        ("secret:read-only", "NAME:TOKEN:read-only"),
        ("ci:secret:own,read-only", "NAME:TOKEN:read-only"),
        ("ci:secret read-only", "NAME:TOKEN"),
        ("ci:secret:own,all:secret", "other limits"),
    ],
)
def test_a_mistaken_limit_never_gives_full_rights(tmp_path, line, words):
    (tmp_path / "tokens").write_text(f"# staff\n{line}\n")
    refused = run_calibd("serve", "--token-file", "tokens", cwd=tmp_path)
    assert refused.returncode == 2 and "line 2" in refused.stderr and words in refused.stderr
    assert "secret" not in refused.stderr


def test_a_pinned_job_keeps_what_evaluating_it_needs(start_daemon):
    daemon = start_daemon()
    form = [("model", MODEL), ("data", data())]
    pinned = daemon.succeed(daemon.post("/v1/quantize?pinned=true", form=form))
    unused = f"/v1/datasets/{daemon.upload_dataset(data(2))}"
    daemon.flags += ["--keep-unused", "1s"]
    daemon.restart()
    wait_until(lambda: daemon.get(unused).status == 404, "expiry")
    daemon.evaluate(job=pinned["id"], dataset=pinned["result"]["datasets"][0])
    daemon.patch(f"/v1/jobs/{pinned['id']}", {"pinned": False}).expect(200)
    wait_until(lambda: daemon.get(f"/v1/models/{pinned['model']}").status == 404, "the model to go")
