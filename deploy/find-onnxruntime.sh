#!/bin/sh
# Prints the folder of ONNX Runtime's C header and the folder of its library, or fails.
# Order: $ORT_HOME, the system, then the copy that deps.sh put in $DEPS.

try_prefix() {
    for include in include/onnxruntime/core/session include/onnxruntime include; do
        for lib in lib lib64 "lib/$(uname -m)-linux-gnu"; do
            if [ -f "$1/$include/onnxruntime_c_api.h" ] && [ -f "$1/$lib/libonnxruntime.so" ]; then
                prefix=$(cd "$1" && pwd -P)
                echo "$prefix/$include $prefix/$lib"
                exit 0
            fi
        done
    done
}

if [ -n "${ORT_HOME:-}" ]; then
    try_prefix "$ORT_HOME"
    exit 1
fi
try_prefix /usr/local
try_prefix /usr
try_prefix "${DEPS:-.deps}/onnxruntime"
exit 1
