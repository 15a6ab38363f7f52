/* ONNX Runtime's shared library and those that extend it, which are chosen when the program starts
 * and not when it is built. */
#pragma once

#include "engine/base/error.h"

/* Each names a library's file. Without the first, the runtime that calibd was installed with is
 * loaded. */
#define CAL_RUNTIME_VARIABLE "CALIBD_RUNTIME"
#define CAL_PROVIDER_VARIABLE "CALIBD_PROVIDER"
#define CAL_CUSTOM_OPERATORS_VARIABLE "CALIBD_CUSTOM_OPERATORS"

/* Loads all that are named, once for the whole process. Thread-safe, and starts no thread. */
cal_status cal_runtime_load(cal_error *err);

/* The file that the variable of a provider or of custom operators names, as the runtime is to be
 * given it. NULL if it names none. */
const char *cal_library_path(const char *variable);

/* Such as "1.24.2". Empty if the library cannot be loaded. */
const char *cal_runtime_version(void);
