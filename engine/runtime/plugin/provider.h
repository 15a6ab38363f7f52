/* An execution provider in a library of its own, such as WebGPU's or CUDA's. */
#pragma once

#include "engine/runtime/ort.h"

/* All sessions share the one device, and WebGPU's must not be used from two threads at once. So a
 * session is created, run and released under this lock, which a thread may take again. */
void cal_plugin_lock(void);
void cal_plugin_unlock(void);

/* Fails if the runtime left every node of the session to the CPU. */
cal_status cal_plugin_check_placement(const OrtSession *session, cal_error *err);
