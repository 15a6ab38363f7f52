/* Clean-up that may block, done on libuv's pool with nobody waiting for it. */
#pragma once

#include <uv.h>

void cal_in_background(uv_loop_t *loop, void (*run)(void *argument), void *argument);
void cal_remove_in_background(uv_loop_t *loop, const char *path);
