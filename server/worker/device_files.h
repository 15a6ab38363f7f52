/* The files that a plugin provider and its driver open once the worker is confined. */
#pragma once

#include <stdbool.h>

/* Calls `admit` for each file or folder that exists; for none unless a provider was named. Only
 * the devices themselves are to be written. */
void cal_device_files_list(void (*admit)(void *user, const char *path, bool is_device), void *user);
