/* Confines a worker, as far as the kernel allows. */
#pragma once

#include <jansson.h>

/* Gives up capabilities, the network, other processes, and every file but system libraries, the
 * parts of the data folder that tasks use, and what a named provider needs (device_files.h). Call
 * it while there is only one thread. Returns {measure: cause} for the measures that could not be
 * taken, which the caller owns. */
json_t *cal_sandbox_enter(const char *data_folder);
