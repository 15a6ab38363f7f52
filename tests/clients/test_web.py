"""The web page, in headless Chromium. SCREENSHOTS names a folder to keep pictures in."""

import json
import os
from pathlib import Path

import builders
import language
import numpy as np
import onnx
import pytest
from harness import PATIENCE_SECONDS, wait_until
from PIL import Image
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait
from slow_work import write_slow_work

MODEL = builders.conv_net()
DATA = builders.samples(MODEL)
MARKUP = '<img src=x onerror="document.title=1">&amp;'


class Page:
    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def __getitem__(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def until(self, condition):
        stale = [StaleElementReferenceException]
        WebDriverWait(self.browser, PATIENCE_SECONDS, 0.1, stale).until(lambda _: condition())

    def settle(self):
        """Waits for the work to end, and returns the problem that it showed, if any."""
        self.until(lambda: not self["#activity"].is_displayed())
        return self["#problem"].text

    def open(self, url):
        self.browser.get(url)
        assert not self.settle()

    def choose(self, models, data):
        for selector, paths in (("#model-files", models), ("#data-files", data)):
            if paths:
                self[selector].send_keys("\n".join(map(str, paths)))
        self["#start"].click()

    def press(self, row, label):
        self.row(row)[-1].find_element(By.XPATH, f"button[.='{label}']").click()

    def row(self, name):
        return self.browser.find_elements(By.XPATH, f"//tr[th='{name}']/td")

    def screenshot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            self.browser.save_screenshot(str(Path(folder, f"{name}.png")))


@pytest.fixture
def page(offline, tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **DATA)
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--window-size=1280,1200"):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        yield Page(browser)
        # Refused requests are logged too, but only scripts and the security policy matter here.
        assert [line for line in browser.get_log("browser") if line["source"] != "network"] == []


def downloaded_model(page, folder):
    page.row("Download")[-1].find_element(By.TAG_NAME, "button").click()
    wait_until((folder / "model.quantized.onnx").exists, "the download")
    return (folder / "model.quantized.onnx").read_bytes()


def test_from_dropped_files_to_a_download(page, start_daemon, tmp_path):
    daemon = start_daemon()
    page.open(daemon.url)
    page.screenshot("empty")
    page.choose([tmp_path / "model.onnx"], [tmp_path / "data.npz"])
    assert not page.settle()
    Select(page["#method"]).select_by_visible_text("percentile")
    page["#more"].send_keys('{"percentile": 99}')
    page["#again"].click()
    assert not page.settle()
    page.screenshot("results")

    jobs = daemon.get("/v1/jobs?kind=quantize").json["items"][::-1]
    assert jobs[1]["request"] == {"method": "percentile", "percentile": 99}
    figures = [f"{job['result']['check']['sqnr_db']:.1f} dB" for job in jobs]
    assert [cell.text for cell in page.row("Output SQNR")[1:]] == figures
    evaluation = daemon.get("/v1/jobs?kind=evaluation").json["items"][0]["result"]
    assert page["#layers th"].text == evaluation["sensitivity"][0]["node"]
    assert downloaded_model(page, tmp_path) == daemon.download(jobs[1]).model

    page["#filter"].send_keys("relu2")
    page.until(lambda: page["#caption"].text.startswith("relu2_out"))
    bars = dict(bar.text.split("\n") for bar in page.all("#histogram .range"))
    for method in ("minmax", "entropy", "mse"):
        expected = daemon.ranges(jobs[0]["calibration"], method=method)["ranges"]["relu2_out"]
        np.testing.assert_allclose(np.float64(bars[method].split(" to ")), expected, rtol=0.005)

    page.browser.refresh()
    assert not page.settle()
    assert [cell.text for cell in page.row("Output SQNR")[1:]] == figures
    page.browser.set_window_size(500, 1800)
    page.screenshot("narrow")
    assert page.browser.execute_script("return document.body.scrollWidth <= innerWidth")


def test_several_files_and_more_data_later(page, daemon, tmp_path):
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "w" * 120}
    onnx.save(builders.conv_net(), tmp_path / "split.onnx", **external)
    images = [tmp_path / f"é{colour}.png" for colour in ("red", "teal", "gold")]
    for path in images:
        Image.new("RGB", (16, 16), path.stem[1:]).save(path)
    page.open(daemon.url)
    page.choose([tmp_path / "split.onnx", tmp_path / external["location"]], [tmp_path / "data.npz"])
    assert not page.settle()
    page["#fit"].send_keys('{"preprocess": {"resize": 16}}')
    page.choose([], images)
    assert not page.settle()
    assert Select(page["#calibrations"]).first_selected_option.text == "split.onnx (35 samples)"


def test_names_stay_text(page, daemon, tmp_path):
    g = builders.Graph()
    model = g.model({g.dense(g.input(MARKUP, ["N", 8]), 8, 4, name=MARKUP + "!"): ["N", 4]})
    onnx.save(model, tmp_path / "<b>.onnx")
    np.save(tmp_path / "rows.npy", builders.samples(model)[MARKUP])
    page.open(daemon.url)
    page.choose([tmp_path / "<b>.onnx"], [tmp_path / "rows.npy"])
    assert not page.settle()
    assert page["#layers th"].text == MARKUP + "!"
    assert page["#caption"].text.startswith(MARKUP)
    page.choose([], [tmp_path / "data.npz"])
    assert MARKUP in page.settle()
    assert not page.all("img, b")


def test_long_tensor_names_keep_their_ends(page, daemon):
    names = [f"/model/encoder/layers.11/attention/self/{end}/MatMul_output_0" for end in ("q", "k")]
    made = daemon.create_calibration()
    daemon.post(f"/v1/calibrations/{made}/observe", {name: [[1, 2]] for name in names}).expect(200)
    page.open(f"{daemon.url}/#{made}")
    assert not page.settle()
    options = page.all("#tensor option")
    assert [option.get_attribute("value") for option in options] == names
    for option, name in zip(options, names, strict=True):
        assert option.text.startswith("/model/") and option.text.endswith(name[-20:])
        assert option.get_property("scrollWidth") <= option.get_property("clientWidth")


def test_a_token_is_asked_for_and_used_for_downloads(page, start_daemon, tmp_path):
    secret = "0123456789abcdef0123456789abcdef"
    page.open(start_daemon(env={"CALIBD_TOKENS": f"me:{secret}"}).url)
    page["#token"].send_keys("wrong\n")
    assert "token" in page.settle()
    page.screenshot("token")
    page["#token"].clear()
    page["#token"].send_keys(secret + "\n")
    assert not page.settle()
    page.choose([tmp_path / "model.onnx"], [tmp_path / "data.npz"])
    assert not page.settle()
    onnx.checker.check_model(downloaded_model(page, tmp_path))


def test_progress_is_shown_and_can_be_cancelled(page, start_daemon, tmp_path):
    daemon = start_daemon()
    write_slow_work(tmp_path)
    page.open(daemon.url)
    page.choose([tmp_path / "slow.onnx"], [tmp_path / "slow.npy"])
    page.until(
        lambda: "Calibrating" in page["#stage"].text and page["#progress"].get_property("value")
    )
    page.screenshot("progress")
    page["#cancel"].click()
    assert not page.settle()
    assert [job["state"] for job in daemon.get("/v1/jobs").json["items"]] == ["cancelled"]


def test_a_models_folder_and_a_file_of_sentences(page, start_daemon, tmp_path):
    (tmp_path / "bert/onnx").mkdir(parents=True)
    onnx.save(builders.transformer(), tmp_path / "bert/onnx/model.onnx")
    (tmp_path / "bert/tokenizer.json").write_text(json.dumps(language.tokenizer()))
    (tmp_path / "sentences.csv").write_text("review\n" + "The cat sat.\nDogs ran\n" * 6)
    daemon = start_daemon()
    page.open(daemon.url)
    page["#model-folder"].send_keys(str(tmp_path / "bert"))
    page.choose([], [tmp_path / "sentences.csv"])
    assert not page.settle()
    (calibration,) = daemon.get("/v1/calibrations").json["items"]
    assert (calibration["name"], calibration["samples"]) == ("bert", 12)
    assert downloaded_model(page, tmp_path)


def test_a_point_of_the_frontier_is_built_by_a_click(page, start_daemon, tmp_path):
    daemon = start_daemon()
    page.open(f"{daemon.url}/#{daemon.calibrate(MODEL, DATA)}")
    assert not page["#frontier"].is_displayed()
    page["#trade-offs"].click()
    page["#again"].click()
    assert not page.settle()
    [asked] = daemon.get("/v1/jobs?kind=quantize").json["items"]
    frontier, marks = daemon.download(asked).report["frontier"], page.all("#frontier-plot .point")
    assert len(frontier) >= 4
    assert ["estimated" in mark.get_attribute("class") for mark in marks] == [
        point["estimated"] for point in frontier
    ]
    assert ["≈" in row.text for row in page.all("#frontier-points tr")[1:]] == [
        point["estimated"] for point in frontier
    ]

    marks[-1].find_element(By.TAG_NAME, "circle").click()
    assert not page.settle()
    page.screenshot("frontier")
    built = daemon.get("/v1/jobs?kind=quantize").json["items"][0]
    assert built["request"] == frontier[-1]["recipe"]
    assert downloaded_model(page, tmp_path) == daemon.download(built).model
    assert len(page.all("#frontier-plot .point")) == len(frontier)


def test_the_preprocessing_form_shows_a_sample_and_is_used(page, start_daemon, tmp_path):
    Image.new("RGB", (40, 30), (255, 0, 0)).save(image := tmp_path / "red.png")
    daemon = start_daemon()
    page.open(daemon.url)
    page["#preprocessing summary"].click()
    page["#resize"].send_keys("20")
    page["#crop"].send_keys("16")
    page["#scale"].send_keys("2/255")
    Select(page["#channel_order"]).select_by_visible_text("bgr")
    page["#model-files"].send_keys(str(tmp_path / "model.onnx"))
    page["#data-files"].send_keys(str(image))
    page["#preview"].click()
    assert not page.settle()
    page.screenshot("prepared")
    assert page["#prepared figcaption"].text == "Input input [1, 3, 16, 16], 0 to 2"
    script = "return [...arguments[0].getContext('2d').getImageData(0, 0, 1, 1).data]"
    assert page.browser.execute_script(script, page["#prepared canvas"]) == [0, 0, 255, 255]
    page["#start"].click()
    assert not page.settle()
    [fit] = daemon.get("/v1/jobs?kind=partial_fit").json["items"]
    steps = {"resize": 20, "crop": 16, "scale": 2 / 255, "channel_order": "bgr"}
    assert fit["request"]["preprocess"] == steps


def test_budgets_and_an_evaluation_on_held_out_data(page, start_daemon, tmp_path):
    held = builders.samples(MODEL, 24, seed=5)
    np.savez(tmp_path / "held.npz", **held, y=builders.run(MODEL, held)["logits"].argmax(1))
    daemon = start_daemon()
    page.open(f"{daemon.url}/#{daemon.calibrate(MODEL, DATA)}")
    page["#max-size"].send_keys("95")
    page["#max-drop"].send_keys("0.2")
    page["#again"].click()
    assert "held-out" in page.settle()
    page["#held-files"].send_keys(str(tmp_path / "held.npz"))
    page["#labels"].send_keys("y")
    page["#again"].click()
    assert not page.settle()
    [job] = daemon.get("/v1/jobs?kind=quantize").json["items"]
    assert job["request"]["size"] == {"max_ratio": 0.95}
    assert (job["result"]["accuracy"]["max_drop"], job["result"]["accuracy"]["samples"]) == (
        0.2,
        24,
    )
    page.press("Inspect", "evaluate")
    assert not page.settle()
    page.screenshot("evaluation")
    assert "on 24 held-out samples: top1 is" in page["#scores"].text
    captions = [caption.text.split(" [")[0] for caption in page.all("#example figcaption")]
    assert captions == ["Input input", "Float logits", "Quantized logits"]


def test_rename_and_delete(page, start_daemon):
    daemon = start_daemon()
    calibration = daemon.calibrate(MODEL, DATA)
    daemon.quantize(calibration)
    page.open(f"{daemon.url}/#{calibration}")
    page["#rename"].click()
    page.browser.switch_to.alert.send_keys(MARKUP)
    page.browser.switch_to.alert.accept()
    assert not page.settle()
    assert Select(page["#calibrations"]).first_selected_option.text == f"{MARKUP} (32 samples)"
    for press, listing in (
        (lambda: page.press("Remove", "delete"), "/v1/jobs?kind=quantize"),
        (page["#delete"].click, "/v1/calibrations"),
    ):
        press()
        page.browser.switch_to.alert.accept()
        assert not page.settle()
        assert daemon.get(listing).json["items"] == []


def test_a_failed_attempt_leaves_no_calibration(page, start_daemon, tmp_path):
    np.save(tmp_path / "wrong.npy", np.zeros((4, 5), np.float32))
    daemon = start_daemon()
    page.open(daemon.url)
    page.choose([tmp_path / "model.onnx"], [tmp_path / "wrong.npy"])
    assert page.settle()
    assert daemon.get("/v1/calibrations").json["items"] == []
