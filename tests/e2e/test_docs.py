"""Runs the curl examples of README.md and docs/, follows their links, and holds the list of error
and warning codes to the source.

A page's blocks that are fenced `sh` and mention curl run in order, in one shell, against an empty
daemon that stands in for localhost:8417. They find the files of `write_files` in their folder, and
must set every variable that they use. Fence a block `console` to leave it out.
"""

import json
import os
import re
import subprocess

import builders
import numpy as np
import onnx
import pytest
import source_codes
from harness import BINARY, PATIENCE_SECONDS, ROOT

MODEL = builders.conv_net(size=32, width=48)  # wide enough for integer kernels to pay


def blocks(page, language):
    return re.findall(rf"^ *```(?:{language})\n(.*?)^ *```", page.read_text(), re.M | re.S)


def examples(page):
    return "".join(block for block in blocks(page, "sh") if re.search(r"\bcurl ", block))


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if examples(page)]


def write_files(folder):
    onnx.save(MODEL, folder / "model.onnx")
    for seed, name in enumerate(("data", "more", "samples")):
        np.savez(folder / name, **builders.samples(MODEL, 16, seed))
    held_out = builders.samples(MODEL, 16, seed=9)
    np.savez(
        folder / "labelled", **held_out, labels=builders.run(MODEL, held_out)["logits"].argmax(1)
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, start_daemon, tmp_path):
    daemon = start_daemon()
    write_files(tmp_path)
    script = re.sub(r"(localhost|127\.0\.0\.1):8417", daemon.url.split("//")[1], examples(page))
    assert set(re.findall(r"https?://([\w.-]+)", script)) <= {"127.0.0.1"}
    variables = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "no_proxy": "*"}
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        errors="replace",
        timeout=PATIENCE_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    for job in daemon.get("/v1/jobs").json["items"]:
        daemon.succeed(job)
    assert not [line for line in daemon.log() if line.get("status", 0) >= 400], done.stdout[-2000:]


def test_a_page_sets_the_variables_that_it_uses():
    for page in MANUAL:
        script = "".join(blocks(page, "sh|console"))
        used, assigned = re.findall(r"\$\{?([A-Za-z_]\w*)", script), re.findall(r"(\w+)=", script)
        assert set(used) <= set(assigned), page.name


def test_the_printed_recipes_are_valid(daemon):
    """They name nodes and data sets of other models, so only their fields are checked."""
    recipes = [block for page in MANUAL for block in blocks(page, "json")]
    for page in MANUAL:
        recipes += re.findall(r"--recipe '(.*?)'", "".join(blocks(page, "console")), re.S)
    assert len(recipes) > 5
    calibration = daemon.create_calibration(daemon.upload_model(MODEL))
    route = f"/v1/calibrations/{calibration}/quantize"
    assert daemon.post(route, {"size": {"most": 1}}).status == 422
    for recipe in recipes:
        answer = daemon.post(route, json.loads(recipe))
        assert answer.status not in (400, 422), answer.json


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for page in [*MANUAL, ROOT / "CHANGELOG.md", *ROOT.glob("[et]*/*/README.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
    assert [page.name for page in MANUAL[1:] if page.name not in MANUAL[0].read_text()] == []


def test_the_source_names_only_pages_that_exist():
    for path in source_codes.sources(".c", ".h", ".py", ".mk", ".sh", ".json", ".js"):
        for page in re.findall(r"\bdocs/[\w-]+\.md", path.read_text()):
            assert (ROOT / page).exists(), f"{path} names {page}"


def test_every_code_is_listed_with_a_remedy_and_no_other():
    text = (ROOT / "docs/errors.md").read_text()
    listed = {}
    for kind, part in zip(("error", "warning"), text.split("\n## Warnings\n"), strict=True):
        rows = re.findall(r"^\| (`.*?) \|(.*)\|$", part, re.M)
        assert all(remedy.strip() for _, remedy in rows)
        listed[kind] = {code for cell, _ in rows for code in re.findall(r"`(\w+)`", cell)}
    found = source_codes.find()
    found["warning"].add("labels_do_not_match")  # an evaluation passes this error on as a warning
    found["error"] -= {"crowded_out", "not_timed"}  # these are caught before a user sees them
    for kind, codes in found.items():
        assert sorted(codes - listed[kind]) == [], f"docs/errors.md lacks these {kind}s"
        assert sorted(listed[kind] - codes) == [], f"the source lacks these {kind}s"


@pytest.mark.parametrize(
    "source",
    [
        'return cal_fail(err, f(a, ","), "new_code", "%s", "other_word");',
        'cal_fail(err, CAL_IO, big ? "new_code" : "io_error", "no");',
        'cal_status helper(int a, const char *code); void f(void) { helper(1, "new_code"); }',
        'static const char code[] = "new_code"; void f(void) { cal_fail(err, CAL_IO, code, ""); }',
        'static const cal_error gone = {CAL_BUSY, "new_code", "it left"};',
        'struct { const char *code, *why; } rows[] = {{"new_code", "a reason"}};',
    ],
)
def test_a_new_code_is_found_however_it_is_written(source):
    assert source_codes.find_in_c([source])["error"] - {"io_error"} == {"new_code"}


def test_a_code_that_cannot_be_followed_is_refused():
    with pytest.raises(AssertionError, match="cannot tell"):
        source_codes.find_in_c(['cal_fail(err, CAL_IO, names[i], "text");'])
