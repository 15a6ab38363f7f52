"""Runs cmocka programs and pytest, and sums their results into one last line."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def with_exit_status(counts, status):
    """A crash, a sanitizer's report or a run of no tests is a failure that no test owns."""
    if not counts["failed"] and (status != 0 or not counts.total()):
        counts["failed"] = 1
    return counts


def run_unit(program):
    result = subprocess.run(
        [program],
        env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "subunit"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    outcomes = {"success": "passed", "failure": "failed", "error": "failed", "skip": "skipped"}
    words = re.findall(rf"^({'|'.join(outcomes)}): ", result.stdout, re.MULTILINE)
    counts = with_exit_status(Counter(outcomes[word] for word in words), result.returncode)
    if counts["failed"]:
        print(result.stdout)
    print(f"{program}: {'FAILED' if counts['failed'] else 'ok'} ({counts.total()})", flush=True)
    return counts


def outcome_of(case):
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def run_pytest(arguments):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        status = subprocess.run([*command, f"--junitxml={report}", *arguments]).returncode
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
        return with_exit_status(Counter(map(outcome_of, cases)), status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="cmocka programs")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, help="arguments for pytest")
    args = parser.parse_args()
    counts = sum(map(run_unit, args.programs), Counter())
    if args.pytest:
        counts += run_pytest(args.pytest)
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
