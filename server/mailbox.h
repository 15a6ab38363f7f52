/* Passes pointers from any thread to a loop, in order. */
#pragma once

#include <uv.h>

typedef struct {
    uv_async_t wakeup;
    uv_mutex_t lock;
    void **letters;
    size_t count;
    void (*deliver)(void *user, void *letter);
    void *user;
} cal_mailbox;

void cal_mailbox_open(cal_mailbox *mailbox, uv_loop_t *loop,
                      void (*deliver)(void *user, void *letter), void *user);
void cal_mailbox_post(cal_mailbox *mailbox, void *letter);

/* On the loop, when nobody will post again. The mailbox must last until the loop has ended. */
void cal_mailbox_close(cal_mailbox *mailbox);
