"""The Python package, as far as NumPy alone reaches. tests/clients has the rest."""

import itertools
import json
import socket
import tarfile
import threading

import builders
import calibd
import language
import numpy as np
import onnx
import pytest

MODEL = builders.dense_net()
ROWS = builders.samples(MODEL, 40)["input"]

pytestmark = pytest.mark.filterwarnings("ignore::calibd.CalibdWarning")


@pytest.fixture
def client(daemon):
    return calibd.Client(daemon.url, progress=False)


def ranges_of(client, data, model=MODEL, **options):
    return client.create_calibration(model).fit(data, {"method": "mean_minmax"}, **options)


def test_one_call_gives_a_model_and_its_report(client, tmp_path):
    result = calibd.quantize(MODEL, ROWS, {"method": "mse"}, client=client, batch_size=8)
    path = result.save(tmp_path / "out.onnx")
    assert path.read_bytes() == result.model
    outputs = [builders.run(model, {"input": ROWS})["logits"] for model in (MODEL, path)]
    assert builders.sqnr_db(*outputs) > 25
    assert result.summary["layers"]["quantized"] == 2
    assert "mse" in str(result.report["recipe"])
    with tarfile.open(result.save_bundle(tmp_path / "bundle.tar")) as bundle:
        assert "ranges.json" in bundle.getnames()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["bundle.tar", "out.onnx"]


def test_evaluate_scores_a_result_or_any_model(client):
    result = calibd.quantize(MODEL, ROWS, client=client)
    expected, actual = (builders.run(m, {"input": ROWS})["logits"] for m in (MODEL, result.model))
    labelled = {"input": ROWS, "class": np.r_[expected.argmax(1)[:30], expected.argmin(1)[30:]]}
    for scores in (
        calibd.evaluate(result, labelled, labels="class"),
        client.evaluate(result.model, labelled, reference=MODEL, labels="class"),
    ):
        assert scores["reference_score"] == 0.75
        assert scores["score"] == pytest.approx(np.mean(actual.argmax(1) == labelled["class"]))
        assert scores["sqnr_db"] == pytest.approx(builders.sqnr_db(expected, actual), abs=1)


def test_every_form_of_data_gives_the_same_ranges(client, daemon, tmp_path):
    expected = daemon.ranges(daemon.calibrate(MODEL, ROWS), method="mean_minmax")["ranges"]
    np.save(tmp_path / "1.npy", ROWS[:30])
    np.save(tmp_path / "2.npy", ROWS[30:])
    forms = {
        "array": ROWS,
        "columns": {"input": ROWS, "text": ["a"] * 40},
        "folder": tmp_path,
        "samples": list(ROWS),
        "lists": ROWS.tolist(),
        "uneven batches": iter(np.array_split(ROWS, 7)),
        "labelled batches": [(batch, np.zeros(10)) for batch in np.split(ROWS, 4)],
        "records": ({"input": row, "label": 3, "text": "a"} for row in ROWS),
    }
    for form, data in forms.items():
        found = ranges_of(client, data)
        assert found.samples == 40, form
        assert {name: list(ends) for name, ends in found.ranges.items()} == expected, form


def test_results_print_as_the_commands_summary(client, daemon):
    result = calibd.quantize(MODEL, ROWS, client=client)
    assert f"logits: SQNR {result.summary['check']['sqnr_db']:.1f} dB" in str(result)
    assert f"{result}\n" == daemon.get(f"/v1/jobs/{result.job}/summary").body.decode()
    scores = calibd.evaluate(result, ROWS)
    assert f"agrees with float in {100 * scores['score']:.1f}%" in str(scores)
    assert json.loads(json.dumps(scores)) == scores


def test_lists_of_paths_are_files_and_keep_their_order(client, tmp_path):
    paths = [tmp_path / "b.npz", tmp_path / "deep/a.npy"]
    paths[1].parent.mkdir()
    np.savez(paths[0], input=ROWS[:30])
    np.save(paths[1], ROWS[30:])

    def in_order(data):
        return client.create_calibration(MODEL).fit(data, {"method": "ema"}).ranges

    expected = in_order(ROWS)
    for data in (paths, [str(path) for path in paths], (paths[0], paths[1].parent)):
        assert in_order(data) == expected
    with pytest.raises(FileNotFoundError, match="gone"):
        in_order([str(paths[0]), "gone.npy"])


def test_only_a_folders_samples_are_sent(start_daemon, tmp_path):
    daemon = start_daemon()
    client = calibd.Client(daemon.url, progress=False)
    np.savetxt(tmp_path / "rows.csv", ROWS, delimiter=",")
    for name in ("notes.docx", "diary.txt", "keys.json", "holiday.jpg", "meeting.mp3"):
        (tmp_path / name).write_text("a private note")
    with pytest.warns(calibd.CalibdWarning, match="passed over 5 file"):
        result = calibd.quantize(MODEL, tmp_path, client=client)
    assert result.summary["samples"] == calibd.evaluate(result, tmp_path)["samples"] == 40
    chosen = calibd.quantize(MODEL, tmp_path, client=client, files=["*.csv", "!diary.txt"])
    assert chosen.summary["samples"] == 40
    stored = daemon.stop_and_read_folder()
    assert (tmp_path / "rows.csv").read_bytes() in stored and b"a private note" not in stored


def test_a_link_back_to_a_folder_does_not_repeat_its_samples(client, tmp_path):
    (tmp_path / "rows/a").mkdir(parents=True)
    np.save(tmp_path / "rows/a/1.npy", ROWS)
    (tmp_path / "rows/a/all").symlink_to("..")
    assert client.create_calibration(MODEL).partial_fit(tmp_path / "rows")["samples"] == 40


def test_a_result_is_not_saved_over_its_inputs(client, tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    np.save(tmp_path / "rows.npy", ROWS)
    result = calibd.quantize(tmp_path, tmp_path / "rows.npy", client=client)
    for name in ("model.onnx", "rows.npy"):
        with pytest.raises(FileExistsError, match="would be lost"):
            result.save(tmp_path / name)
    assert onnx.load(tmp_path / "model.onnx") == MODEL


def test_only_the_chosen_samples_are_preprocessed(client):
    seen = []

    def load(index):
        seen.append(index)
        return ROWS[index]

    first = ranges_of(client, range(40), num_samples=5, preprocess=load)
    assert seen == list(np.random.default_rng(2016).permutation(40)[:5])
    assert first.ranges == ranges_of(client, ROWS[seen]).ranges
    assert (
        first.ranges
        != ranges_of(client, range(40), num_samples=5, seed=1, transform_fn=load).ranges
    )


def test_a_stream_gives_its_start_or_with_a_seed_a_choice_of_all(client):
    endless = itertools.cycle(np.split(ROWS, 5))
    assert ranges_of(client, endless, num_samples=11).ranges == ranges_of(client, ROWS[:11]).ranges
    rising = [np.full(16, value, np.float32) for value in range(200)]
    chosen = ranges_of(client, iter(rising), num_samples=40, seed=0)
    assert chosen.samples == 40
    assert 70 < chosen.ranges["input"][1] < 130


def test_samples_of_differing_lengths_bind_by_name(client):
    model = builders.transformer()
    records = [
        {"attention_mask": [1] * length, "tokens": list(range(length))} for length in (3, 3, 7, 4)
    ]
    assert ranges_of(client, records, model, inputs={"input_ids": "tokens"}).samples == 4
    feeds = [builders.samples(model, 1, seed, free=seed + 2) for seed in range(3)]
    assert ranges_of(client, feeds, model, layout="feeds").samples == 3


def test_a_path_brings_its_external_data(client, tmp_path):
    onnx.save(
        builders.dense_net(), tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0
    )
    for model in (tmp_path / "net.onnx", tmp_path):
        assert ranges_of(client, ROWS, model).ranges == ranges_of(client, ROWS).ranges


def test_fits_accumulate_and_statistics_travel(client):
    first = client.create_calibration(MODEL)
    first.partial_fit(ROWS[:25])
    second = client.create_calibration(MODEL)
    second.merge(first.export_statistics())
    ranges = client.calibration(second.id).fit(ROWS[25:], {"method": "minmax"})
    assert ranges.samples == 40
    np.testing.assert_allclose(ranges.ranges["input"], (ROWS.min(), ROWS.max()))
    assert second.export_ranges("tensorrt").startswith("TRT-")

    dataless = client.create_calibration(MODEL).quantize(ranges=ranges)
    stored = map(
        onnx.numpy_helper.to_array, onnx.load_from_string(dataless.model).graph.initializer
    )
    assert np.float32(ranges.qparams["input"].scale) in [
        array for array in stored if not array.ndim
    ]


def test_observe_needs_no_model(client):
    calibration = client.create_calibration(max_batches=1)
    calibration.observe({"file": np.array([[-2.0, 5.0]])})
    with pytest.warns(calibd.CalibdWarning, match="max_batches_reached"):
        calibration.observe({"file": np.array([[-9.0, 9.0]])})
    assert calibration.compute_ranges(method="minmax").ranges == {"file": (-2, 5)}


def test_refusals_and_failed_jobs_raise(client):
    calibration = client.create_calibration(MODEL)
    with pytest.raises(calibd.CalibdError, match="partial_fit") as refused:
        calibration.compute_ranges()
    assert (refused.value.status, refused.value.code) == (409, "no_statistics")
    with pytest.raises(calibd.CalibdError, match="shape") as failed:
        calibration.partial_fit(ROWS[:, :7])
    assert failed.value.job
    with pytest.raises(ValueError, match="transform_fn"):
        calibration.partial_fit([{"text": "hello"}])
    with pytest.raises(ValueError, match="no samples"):
        calibration.partial_fit(iter([]))


def test_an_absent_daemon_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(calibd.CalibdError, match="calibd serve"):
            calibd.Client(f"http://127.0.0.1:{closed.getsockname()[1]}").create_calibration()


def test_tokens_and_refusals_of_large_uploads(start_daemon):
    secret = "0123456789abcdef0123456789abcdef"
    daemon = start_daemon(env={"CALIBD_TOKENS": f"me:{secret}"})
    with pytest.raises(calibd.CalibdError, match="unauthorized"):
        calibd.Client(daemon.url).upload_dataset(np.zeros((64, 1 << 17)))
    assert calibd.Client(daemon.url, token=secret).create_calibration().info()["created_by"] == "me"


def test_calls_outlast_a_restart(start_daemon):
    daemon = start_daemon()
    calibration = calibd.Client(daemon.url).create_calibration(MODEL)
    daemon.flags += ["--listen", daemon.url.removeprefix("http://")]
    daemon.kill()
    fit = threading.Thread(target=calibration.partial_fit, args=[ROWS])
    fit.start()
    daemon.start()
    fit.join()
    assert calibration.info()["samples"] == 40


def test_a_models_folder_brings_its_tokenizer_for_texts(client, tmp_path):
    (tmp_path / "m/onnx").mkdir(parents=True)
    onnx.save(builders.transformer(), tmp_path / "m/onnx/model.onnx")
    (tmp_path / "m/tokenizer.json").write_text(json.dumps(language.tokenizer()))
    texts = ["The cat sat.", "Dogs ran", "on the mat"]
    (tmp_path / "t.txt").write_text("\n".join(texts))
    (tmp_path / "t.csv").write_text("\n".join(["review", *texts]))
    expected = ranges_of(client, texts, tmp_path / "m")
    for data in ("t.txt", "t.csv"):
        assert ranges_of(client, tmp_path / data, tmp_path / "m/onnx/model.onnx") == expected
    onnx.save(MODEL, tmp_path / "m/other.onnx")
    pairs = list(itertools.pairwise(texts))
    assert calibd.quantize(tmp_path / "m", pairs, client=client, file_name="model.onnx").model
