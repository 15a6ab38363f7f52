#!/bin/bash
# Installs from the archive and from a clone, deletes the source, and runs the main job.
. tests/packaging/common.sh

install_and_run() {
    local source=$1 prefix=$1-prefix
    "$source/deploy/deps.sh" demo
    make -s -C "$source" -j"$(nproc)" install PREFIX="$prefix" DESTDIR="$work/stage" >/dev/null
    [ ! -e "$prefix" ] || fail "make install wrote outside DESTDIR"
    mv "$work/stage$prefix" "$prefix"
    rm -rf "$source"

    grep -q "^ExecStart=$prefix/bin/calibd" "$prefix/lib/systemd/system/calibd.service" ||
        fail "the unit does not start the installed program"
    [ -s "$prefix/share/man/man1/calibd.1" ] || fail "no man page"
    expect_demo env PATH="$prefix/bin:$PATH" deploy/demo/run.sh "$work/int8.onnx"

    make -s uninstall PREFIX="$prefix"
    [ -z "$(find "$prefix" -type f)" ] || fail "make uninstall left files"
}

unpack "$work/archive"
install_and_run "$work/archive"
git clone -q "file://$PWD" "$work/clone"
install_and_run "$work/clone"
echo "installed from the archive and from a clone: ok"
