#!/bin/sh
# Runs a command in a network namespace that has only loopback. Ray listens on every interface and
# asks cloud metadata addresses where it is, and Chromium calls home; there, neither reaches anyone.
set -eu
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
