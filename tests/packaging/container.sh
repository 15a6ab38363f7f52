#!/bin/bash
# Builds deploy/Dockerfile with buildah on a debootstrap base, and runs the main job in the image.
. tests/packaging/common.sh

buildah() {
    command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"
}
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

build_image() {
    local base
    fresh_debian "$work/root"
    base=$(buildah from scratch)
    buildah add -q "$base" "$work/root" /
    buildah commit -q --rm "$base" localhost/base
    unpack "$work/context"
    "$work/context/deploy/deps.sh"
    buildah build --build-arg BASE=localhost/base -t localhost/calibd \
        -f "$work/context/deploy/Dockerfile" "$work/context"
}

config() {
    buildah inspect --type image localhost/calibd | jq -r ".Docker.config.$1"
}

# Runs in a network namespace of its own, so the image's real address reaches nothing outside.
serve_and_run() {
    local command check daemon
    ip link set lo up
    mapfile -t command < <(config 'Entrypoint[]' && config 'Cmd[]')
    check=$(config 'Healthcheck.Test[1]')
    CALIBD_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
    export CALIBD_TOKEN
    buildah run --env "CALIBD_TOKENS=test:$CALIBD_TOKEN" "$container" -- \
        "${command[@]}" >&2 2>"$work/daemon.log" &
    daemon=$!
    until buildah run "$container" -- sh -c "$check" 2>/dev/null; do
        kill -0 "$daemon" || fail "the daemon ended: $(cat "$work/daemon.log")"
        sleep 1
    done
    [ "$(curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:8417/v1/models)" = 401 ] ||
        fail "a request without the token was not refused"
    deploy/demo/run.sh "$work/int8.onnx" http://127.0.0.1:8417
}

build_image >"$work/build.log" 2>&1 || fail "the build: $(tail -n 40 "$work/build.log")"
container=$(buildah from localhost/calibd)
[ "$(buildah run "$container" -- id -u)" != 0 ] || fail "the image runs as root"
for program in cc gcc make python3; do
    ! buildah run "$container" -- sh -c "command -v $program" 2>/dev/null ||
        fail "the image holds $program"
done
buildah run "$container" -- ldd /usr/local/lib/calibd/libduckdb.so >/dev/null ||
    fail "the image lacks the library that reads Parquet"
export work container
export -f buildah config fail serve_and_run
# The daemon ends with its process namespace.
expect_demo unshare --net --pid --fork --mount-proc bash -euo pipefail -c serve_and_run
[ -z "$(ls "$(buildah mount "$container")/data")" ] || fail "data was stored outside the volume"
buildah run "$container" -- calibd check /data | grep '^ok: [1-9]' ||
    fail "the volume does not hold the job"
echo "the main job in the image: ok"
