"""Scores recipes or ONNX files without touching the held-out data, for choosing between ideas."""

import json
import tempfile
from pathlib import Path

import tables
from rows import Scorer


def try_model(case, args, folder):
    calibration, tuning = case.tuning_splits()
    tuning = tuning.take(slice(args.score_on))
    scorer = Scorer(case, f"tuning{len(tuning)}", tuning)
    rows = [scorer.float_row(), *(scorer.row(path.name, path) for path in args.onnx)]
    if args.recipe or not args.onnx:
        data = calibration.take(slice(args.fit_on)).arrays
        rows += scorer.calibd_rows(data, args.recipe or [{}], folder)
    if args.latency:
        scorer.time_rows(rows)
    for row in rows:
        tables.print_row(case, row)


def main():
    parser = tables.parser(__doc__)
    parser.add_argument("-r", "--recipe", type=json.loads, action="append", help="default: {}")
    parser.add_argument("--onnx", type=Path, action="append", default=[], help="a file to score")
    parser.add_argument("--fit-on", type=int, metavar="N", help="calibrate on N samples at most")
    parser.add_argument("--score-on", type=int, metavar="N", help="score on N samples at most")
    parser.add_argument("--latency", action="store_true", help="time the models too")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep models and reports here")
    args = parser.parse_args()
    tables.print_heading(tables.COLUMNS)
    for case in tables.chosen_cases(args):
        with tempfile.TemporaryDirectory() as scratch:
            folder = (args.keep or Path(scratch)) / case.name
            folder.mkdir(parents=True, exist_ok=True)
            try_model(case, args, folder)


if __name__ == "__main__":
    main()
