#!/bin/bash
# Runs `make demo` in a minimal Debian 12 that has only make and, if this machine has it, micromamba.
. tests/packaging/common.sh

root=$work/root
fresh_debian "$root"
unpack "$root/src"
cp -L /etc/resolv.conf /etc/hosts "$root/etc/"
# This machine's certificates, for networks whose proxy has an authority of its own.
cp -L /etc/ssl/certs/ca-certificates.crt "$root/host.crt"
if client=$(command -v micromamba); then
    cp -L "$client" "$root/usr/local/bin/"
fi

inside() {
    unshare --mount --pid --fork --root="$root" --wd=/src --mount-proc \
        env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin \
        CURL_CA_BUNDLE=/host.crt MAMBA_SSL_VERIFY=/host.crt "$@"
}

# A mount point, so that /proc can be mounted below it in the new namespace.
mount --bind "$root" "$root"
trap 'umount "$root"; rm -rf --one-file-system "$work"' EXIT
inside sh -c 'apt-get update -qq && apt-get install -y -qq make' >/dev/null
expect_demo inside make demo
! inside sh -c 'command -v python3' || fail "the demo installed Python"
echo "make demo on a fresh Debian 12: ok"
