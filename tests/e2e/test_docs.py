"""Runs the curl examples of README.md and docs/, and follows their links.

A page's blocks that are fenced `sh` and mention curl run in order, in one shell, against a daemon
that stands in for localhost:8417. They find the files of `write_files` in their folder, and
$CALIBD, $MODEL, $DATASET, $CALIBRATION and $JOB set. Fence a block `console` to leave it out.
"""

import io
import os
import re
import subprocess

import builders
import numpy as np
import onnx
import pytest
from harness import BINARY, PATIENCE_SECONDS, ROOT
from PIL import Image

MODEL = builders.conv_net(size=32, width=48)  # wide enough for integer kernels to pay


def examples(page):
    blocks = re.findall(r"^ *```sh\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return "".join(block for block in blocks if re.search(r"\bcurl ", block))


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if examples(page)]


def jpeg(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (40, 48, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_files(folder):
    onnx.save(MODEL, folder / "model.onnx")
    for seed, name in enumerate(("data", "more", "samples")):
        np.savez(folder / name, **builders.samples(MODEL, 16, seed))
    held_out = builders.samples(MODEL, 16, seed=9)
    np.savez(
        folder / "labelled", **held_out, labels=builders.run(MODEL, held_out)["logits"].argmax(1)
    )
    (folder / "images.zip").write_bytes(builders.archive({f"{n}.jpg": jpeg(n) for n in range(4)}))


def prepare(daemon, folder):
    """Makes what reference pages take as given, and returns the variables that name it."""
    model = daemon.upload_model(folder / "model.onnx")
    dataset = daemon.upload_dataset(folder / "data.npz")
    calibration = daemon.create_calibration(model)
    daemon.fit(calibration, dataset)
    job = daemon.succeed(daemon.start_quantize(calibration, method="minmax", check=False))["id"]
    return {"MODEL": model, "DATASET": dataset, "CALIBRATION": calibration, "JOB": job}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, start_daemon, tmp_path):
    daemon = start_daemon()
    write_files(tmp_path)
    script = re.sub(r"(localhost|127\.0\.0\.1):8417", daemon.url.split("//")[1], examples(page))
    assert set(re.findall(r"https?://([\w.-]+)", script)) <= {"127.0.0.1"}
    variables = {
        "CALIBD": daemon.url,
        "PATH": f"{BINARY.parent}:{os.environ['PATH']}",
        "no_proxy": "*",
    }
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | variables | prepare(daemon, tmp_path),
        capture_output=True,
        errors="replace",
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    for job in daemon.get("/v1/jobs").json["items"]:
        daemon.succeed(job)
    assert not [line for line in daemon.log() if line.get("status", 0) >= 400], done.stdout[-2000:]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for page in MANUAL:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
    assert [page.name for page in MANUAL[1:] if page.name not in MANUAL[0].read_text()] == []
