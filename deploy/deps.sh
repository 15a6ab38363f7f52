#!/bin/sh
# Installs what is missing, and needs neither root nor a network when nothing is.
#
#   deploy/deps.sh [GROUP...]     the groups are in packages_of(); `build` is always included
set -eu
cd "$(dirname "$0")/.."

DEPS=${DEPS:-.deps}
ORT_VERSION=1.24.2
ORT_RELEASES=${ORT_RELEASES:-https://github.com/microsoft/onnxruntime/releases/download}
[ "$(uname -m)" != x86_64 ] ||
    : "${ORT_SHA256:=43725474ba5663642e17684717946693850e2005efbd724ac72da278fead25e6}"
DUCKDB_VERSION=1.0.0
DUCKDB_RELEASES=${DUCKDB_RELEASES:-https://github.com/duckdb/duckdb/releases/download}

die() {
    echo "deps: $*" >&2
    exit 1
}

packages_of() {
    case $1 in
    build)
        echo ca-certificates curl gcc libc6-dev make pkg-config protobuf-c-compiler unzip \
            libarchive-dev libcurl4-gnutls-dev libjansson-dev libjpeg-dev libmicrohttpd-dev \
            libonnx-dev libopenblas-pthread-dev libpcre2-dev libpng-dev libprotobuf-c-dev \
            liblapacke-dev libseccomp-dev libsqlite3-dev libuv1-dev libxxhash-dev nettle-dev \
            libcsv-dev libkissfft-dev libsndfile1-dev libsoxr-dev libstb-dev libtiff-dev \
            libmagic-dev libmpg123-dev libonig-dev libutf8proc-dev libwebp-dev
        ;;
    demo) echo dataset-fashion-mnist jq ;;
    test) echo jq libcmocka-dev openssl python3-venv ;;
    lint) echo clang-format clang-tidy libcmocka-dev python3-venv shellcheck ;;
    clients) echo chromium chromium-driver fonts-dejavu-core iproute2 python3-venv ;;
    fuzz) echo clang libclang-rt-dev python3-venv ;;
    bench) echo dataset-fashion-mnist espeak-ng python3-venv ;;
    python) echo python3-venv ;;
    webgpu) echo libvulkan1 ;;
    neon) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    packaging) echo buildah debootstrap iproute2 ;;
    *) die "there is no group '$1'; see packages_of() in $0" ;;
    esac
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        return 1
    fi
}

is_installed() {
    dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "deps: no apt here, so these or their equivalents are taken as installed: $*" >&2
        return
    fi
    missing=
    for package; do
        is_installed "$package" || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "deps: installing$missing"
    # One unreachable third-party source fails the update, though Debian's lists did arrive.
    as_root apt-get update -qq || true
    # shellcheck disable=SC2086
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $missing >/dev/null ||
        die "could not install packages. As root, run: apt-get install$missing"
}

# from_conda FOLDER PACKAGE
from_conda() {
    for client in micromamba mamba conda; do
        command -v $client >/dev/null || continue
        echo "deps: installing $2 from conda-forge with $client"
        $client create -y -q -p "$1" --override-channels -c conda-forge "$2" && return
        rm -rf "$1"
    done
    return 1
}

onnxruntime_from_archive() {
    machine=$(uname -m | sed s/x86_64/x64/)
    url=$ORT_RELEASES/v$ORT_VERSION/onnxruntime-linux-$machine-$ORT_VERSION.tgz
    echo "deps: downloading $url"
    mkdir -p "$1.part"
    curl -fsSL --retry 2 -o "$1.part/archive.tgz" "$url" &&
        { [ -z "${ORT_SHA256:-}" ] || echo "$ORT_SHA256  $1.part/archive.tgz" | sha256sum -c --quiet; } &&
        tar -xzf "$1.part/archive.tgz" -C "$1.part" --strip-components 1 --no-same-owner &&
        rm "$1.part/archive.tgz" && mv "$1.part" "$1" && return
    rm -rf "$1.part"
    return 1
}

install_onnxruntime() {
    DEPS=$DEPS deploy/find-onnxruntime.sh >/dev/null && return
    [ -z "${ORT_HOME:-}" ] ||
        die "ORT_HOME=$ORT_HOME lacks onnxruntime_c_api.h or lib/libonnxruntime.so; mend or unset it"
    mkdir -p "$DEPS"
    prefix=$(cd "$DEPS" && pwd -P)/onnxruntime
    rm -rf "$prefix"
    from_conda "$prefix" "onnxruntime-cpp=$ORT_VERSION=*_cpu" ||
        onnxruntime_from_archive "$prefix" ||
        die "could not fetch ONNX Runtime $ORT_VERSION. Put micromamba, mamba or conda on PATH," \
            "or unpack a release yourself and set ORT_HOME to its folder"
}

# The newest release is on PyPI, which has no headers. Without Python, the one above has to do.
install_newest_onnxruntime() {
    newest=$DEPS/onnxruntime-newest
    if [ -n "${ORT_HOME:-}" ] || [ -d "$newest" ] || ! python3 -c 'import ensurepip' 2>/dev/null; then
        return
    fi
    echo "deps: installing the newest ONNX Runtime with pip"
    mkdir -p "$DEPS"
    part=$(mktemp -d "$newest.XXXXXX")
    mkdir "$part/lib"
    if python3 -m venv "$part/venv" && "$part/venv/bin/pip" install -q --disable-pip-version-check \
        --no-deps --no-compile --target "$part" "onnxruntime>=$ORT_VERSION"; then
        mv "$part"/onnxruntime/capi/libonnxruntime.so.1.* "$part/lib/libonnxruntime.so.1"
        mv -T "$part/lib" "$newest"
    else
        echo "deps: pip could not get it, so calibd will load the one that it is built with" >&2
    fi
    rm -rf "$part"
}

duckdb_from_archive() {
    url=$DUCKDB_RELEASES/v$DUCKDB_VERSION/libduckdb-linux-$(uname -m | sed s/x86_64/amd64/).zip
    echo "deps: downloading $url"
    mkdir -p "$1/lib"
    curl -fsSL --retry 2 -o "$1/archive.zip" "$url" &&
        unzip -q "$1/archive.zip" libduckdb.so -d "$1/lib"
}

# Debian has no library that reads Parquet. This version needs nothing but Debian 12's libstdc++.
install_duckdb() {
    [ ! -f "$DEPS/duckdb/libduckdb.so" ] || return 0
    mkdir -p "$DEPS/duckdb"
    part=$(cd "$DEPS" && pwd -P)/duckdb.part
    rm -rf "$part"
    if from_conda "$part" "libduckdb=$DUCKDB_VERSION" || duckdb_from_archive "$part"; then
        mv "$part/lib/libduckdb.so" "$DEPS/duckdb/"
        # The wheel needs the licence, which conda keeps in its cache.
        cached=$(sed -n 's/.*"extracted_package_dir": *"\([^"]*\)".*/\1/p' \
            "$part"/conda-meta/libduckdb-*.json 2>/dev/null) || true
        [ -z "$cached" ] || cp "$cached/info/licenses/LICENSE" "$DEPS/duckdb/"
    else
        echo "deps: could not fetch DuckDB, so calibd will refuse Parquet files until" \
            "$DEPS/duckdb or the system has a libduckdb.so" >&2
    fi
    rm -rf "$part"
}

packages=
for group in build "$@"; do
    packages="$packages $(packages_of "$group")"
done
# shellcheck disable=SC2046,SC2086
install_packages $(printf '%s\n' $packages | sort -u)
install_onnxruntime
install_newest_onnxruntime
install_duckdb
