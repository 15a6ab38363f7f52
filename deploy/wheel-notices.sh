#!/bin/sh
# Collects the licence of everything that the wheel bundles, and refuses a library that nobody has
# checked. Add one to the lists below only if it may be passed on under its notice.
#
#   deploy/wheel-notices.sh PROGRAM DUCKDB_FOLDER OUT_FOLDER
set -eu
program=$1 duckdb=$2 out=$3

# Debian's source packages. What GCC brings has its runtime exception, or is under the LGPL.
PERMISSIVE='brotli bzip2 curl cyrus-sasl2 e2fsprogs file flac icu jansson kissfft krb5 lerc
    libarchive libdeflate libffi libjpeg-turbo libogg libonig libpng1.6 libpsl libssh2 libstb libuv1
    libvorbis libwebp libxml2 libzstd lz4 nghttp2 onnx openblas openldap openssl opus p11-kit pcre2
    protobuf-c sqlite3 tiff utf8proc xxhash xz-utils zlib'
LESSER_GPL='acl gcc-12 gmp gnutls28 keyutils lame libcsv libidn2 libmicrohttpd libseccomp libsndfile
    libsoxr libtasn1-6 libunistring mpg123 nettle rtmpdump'
COMPILED_IN='libtiff-dev libxxhash-dev libonnx-dev'

die() {
    echo "wheel: $*" >&2
    exit 1
}

mkdir -p "$out"
cat >"$out/README.txt" <<'TEXT'
The wheel bundles the libraries below as Debian built them, each with its licence in this folder.
Those under the LGPL are separate files in calibd.libs, which you may replace. The source of each
is at https://sources.debian.org, and `apt-get source NAME=VERSION` fetches it.

DuckDB is under the MIT licence. It holds code under the MIT, BSD and Apache 2.0 licences, whose
notices are in the folder third_party of https://github.com/duckdb/duckdb.

TEXT
cp "$duckdb/LICENSE" "$out/duckdb.txt" || die "put DuckDB's LICENSE in $duckdb"
# A cross compiler's packages hold libraries of the same names.
linked=$(ldd "$program" | sed -n 's|.* => .*/\([^/ ]*\) .*|*/\1|p' | xargs dpkg-query -S |
    cut -d: -f1 | grep -v -e '-cross$')
for package in $linked $COMPILED_IN; do
    # shellcheck disable=SC2016
    source=$(dpkg-query -W -f '${source:Package}=${source:Version}' "$package:$(dpkg --print-architecture)")
    name=${source%%=*}
    if [ "$name" = glibc ] || [ -e "$out/$name.txt" ]; then
        continue
    fi
    echo "$PERMISSIVE $LESSER_GPL" | tr ' ' '\n' | grep -qxF "$name" ||
        die "$package is linked, and its licence has not been checked; see $0"
    cp "/usr/share/doc/$package/copyright" "$out/$name.txt"
    echo "$source" >>"$out/README.txt"
done
# Debian's notices refer to these for the full texts.
for text in /usr/share/common-licenses/*; do
    ! grep -qs "common-licenses/${text##*/}" "$out"/*.txt || cp "$text" "$out/"
done
