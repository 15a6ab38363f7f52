#!/bin/bash
# Quantizes a Fashion-MNIST classifier with curl against a daemon, and compares the two models.
#
#   run.sh OUTPUT.onnx [CALIBD]    starts the program CALIBD (default: calibd) for the run
#   run.sh OUTPUT.onnx URL         uses a running daemon, with the token in $CALIBD_TOKEN if set
set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C

output=${1:?name the file to write}
daemon=${2:-calibd}
model=$(dirname "$0")/fashion.onnx
data=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
work=$(mktemp -d)
pid=

finish() {
    [ -z "$pid" ] || { kill "$pid" && wait "$pid"; } 2>/dev/null || true
    rm -rf "$work"
}
trap finish EXIT

die() {
    echo "demo: $*" >&2
    exit 1
}

start_daemon() {
    mkfifo "$work/greeting"
    "$daemon" serve --listen 127.0.0.1:0 --data-dir "$work/data" >"$work/greeting" 2>"$work/log" &
    pid=$!
    exec 3<"$work/greeting"
    read -r greeting <&3 || die "the daemon did not start: $(cat "$work/log")"
    url=${greeting##* }
}

# idx_bytes FILE OFFSET COUNT
idx_bytes() {
    gzip -dc "$data/$1" >"$work/idx"
    head -c $(($2 + $3)) "$work/idx" | tail -c "$3"
}

# safetensors PART COUNT: that format is a length, a JSON header and raw bytes, so a shell can
# write it.
safetensors() {
    local count=$2 bytes=$(($2 * 28 * 28)) header
    header=$(jq -cn "{
        pixels: {dtype: \"U8\", shape: [$count, 1, 28, 28], data_offsets: [0, $bytes]},
        labels: {dtype: \"U8\", shape: [$count], data_offsets: [$bytes, $((bytes + count))]}}")
    printf '\0\1\0\0\0\0\0\0%-256s' "$header"
    idx_bytes "$1-images-idx3-ubyte.gz" 16 "$bytes"
    idx_bytes "$1-labels-idx1-ubyte.gz" 8 "$count"
}

# request ROUTE [CURL OPTION...]
request() {
    [ $# = 1 ] || echo "  POST $1" >&2
    curl -sS --fail-with-body --noproxy 127.0.0.1 -o "$work/answer" "${@:2}" \
        ${CALIBD_TOKEN:+-H "Authorization: Bearer $CALIBD_TOKEN"} "$url$1" ||
        die "$1 failed: $(cat "$work/answer" 2>/dev/null)"
    cat "$work/answer"
}

create() {
    request "$1" --data-binary "$2" | jq -r .id
}

# run_job ROUTE BODY: prints the job once it has succeeded.
run_job() {
    local id job
    id=$(create "$1" "$2")
    while :; do
        job=$(request "/v1/jobs/$id?wait=30")
        case $(jq -r .state <<<"$job") in
        succeeded) break ;;
        queued | running) ;;
        *) die "$1 failed: $(jq -r .error.detail <<<"$job")" ;;
        esac
    done
    echo "$job"
}

[ -d "$data" ] || die "$data is missing; install Debian's dataset-fashion-mnist"
safetensors train 1000 >"$work/calibration"
safetensors t10k 10000 >"$work/test"
if [[ $daemon =~ ^https?:// ]]; then url=$daemon; else start_daemon; fi

echo "Calibrating on 1,000 training images and quantizing, at $url"
model_id=$(create /v1/models "@$model")
dataset=$(create /v1/datasets "@$work/calibration")
calibration=$(create /v1/calibrations "{\"model\": \"$model_id\"}")
run_job "/v1/calibrations/$calibration/partial_fit" "{\"dataset\": \"$dataset\"}" >/dev/null
job=$(run_job "/v1/calibrations/$calibration/quantize" '{}' | jq -r .id)
request "/v1/jobs/$job/model" >"$work/model"
mv "$work/model" "$output"
latency=$(request "/v1/jobs/$job/report" | jq -e '.check.latency')

echo "Scoring both models on the 10,000 test images"
dataset=$(create /v1/datasets "@$work/test")
scores=$(run_job /v1/evaluations "{\"job\": \"$job\", \"reference\": \"$model_id\",
    \"dataset\": \"$dataset\", \"metric\": \"top1\", \"labels\": \"labels\"}" | jq .result)

before=$(wc -c <"$model")
after=$(wc -c <"$output")
printf '\n%-10s %12s %12s\n' '' float int8
printf '%-10s %9d KB %9d KB   %d%% of the size\n' size \
    $((before / 1000)) $((after / 1000)) $((100 * after / before))
jq -r '"\(100 * .reference_score) \(100 * .score)"' <<<"$scores" |
    xargs printf '%-10s %10.2f %% %10.2f %%\n' accuracy
jq -r '"\(.float_ms) \(.quantized_ms) \(.speedup)"' <<<"$latency" |
    xargs printf '%-10s %9.3f ms %9.3f ms   %.2f times the speed\n' latency
printf '\nThe quantized model is %s\n' "$output"
