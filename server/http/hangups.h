/* Notices clients that leave while their connections are suspended, which libmicrohttpd does not.
 *
 * A client that has closed its socket sends the same as one that has only closed its sending side
 * and still wants its answer. Writing tells them apart, since the first replies with a reset. The
 * byte that is written is TCP's urgent data, which is no part of the stream that the second reads.
 */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>
#include <uv.h>

typedef struct {
    int fd;
    void *user;
} cal_watched_client;

/* Called when a client has closed its sending side, and again if it proves to be gone. */
typedef void cal_hangup_handler(void *user, bool is_gone);

typedef struct {
    int epoll_fd;
    uv_poll_t poll;
    cal_hangup_handler *on_close;
} cal_hangups;

cal_status cal_hangups_open(cal_hangups *self, uv_loop_t *loop, cal_hangup_handler *on_close,
                            cal_error *err);
void cal_hangups_close(cal_hangups *self); /* it must last until the loop has ended */

/* Borrows the client until it is forgotten, which must be before anything else is written to it. */
void cal_hangups_watch(cal_hangups *self, cal_watched_client *client);
void cal_hangups_forget(cal_hangups *self, const cal_watched_client *client);
