#!/bin/bash
# Builds the wheel and deletes the source. Then an ordinary user installs it in a minimal Debian 12
# that has only Python, and quantizes with no network.
. tests/packaging/common.sh

root=$work/root
unpack "$work/source"
make -s -C "$work/source" wheel >"$work/build.log" 2>&1 || fail "$(tail -n 40 "$work/build.log")"
fresh_debian "$root"
mkdir "$root/given"
cp "$work"/source/dist/calibd-*linux*.whl deploy/demo/fashion.onnx "$root/given"
rm -rf "$work/source"
listing=$(python3 -m zipfile -l "$root"/given/*.whl)
! grep -q jbig <<<"$listing" || fail "the wheel holds libjbig, which is under the GPL"
for notice in LGPL-2.1 duckdb.txt libsndfile.txt tiff.txt; do
    grep -q "licenses/notices/$notice" <<<"$listing" || fail "the wheel lacks the notice $notice"
done
make_enterable

inside sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends python3-venv &&
    useradd -m user' >/dev/null
! inside sh -c 'command -v cc || command -v make' || fail "the system has a compiler"
as_user() {
    inside setpriv --reuid user --regid user --clear-groups \
        env -C /home/user HOME=/home/user PATH=/home/user/venv/bin:/usr/bin "$@"
}
as_user sh -c 'python3 -m venv venv && venv/bin/pip install -q /given/*.whl pyarrow'

cat >"$root/given/use.py" <<'PYTHON'
import subprocess

import calibd
import numpy as np
import onnxruntime
import pyarrow.parquet

model = "/given/fashion.onnx"
(port,) = onnxruntime.InferenceSession(model).get_inputs()
data = np.random.default_rng(0).random((64, *port.shape[1:]), np.float32)
pyarrow.parquet.write_table(pyarrow.table({port.name: data.tolist()}), "data.parquet")

result = calibd.quantize(model, data)
result.save("python.onnx")
assert result.report["versions"]["onnxruntime"] == onnxruntime.__version__
assert calibd.evaluate(result, data)["sqnr_db"] > 20
subprocess.run(["calibd", "quantize", model, "data.parquet", "-o", "shell.onnx"], check=True)

expected, *results = (
    onnxruntime.InferenceSession(path).run(None, {port.name: data})[0]
    for path in (model, "python.onnx", "shell.onnx")
)
for actual in results:
    assert 0 < np.linalg.norm(actual - expected) < np.linalg.norm(expected) / 10
PYTHON
export root
export -f inside as_user
unshare --net bash -ec 'ip link set lo up; as_user python3 /given/use.py'
[ -z "$(ls "$root/tmp")" ] || fail "the private daemon left files"
echo "the wheel, as an ordinary user with only Python: ok"
