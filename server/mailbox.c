#include "server/mailbox.h"

#include "engine/base/memory.h"

static void deliver_all(uv_async_t *wakeup)
{
    cal_mailbox *mailbox = wakeup->data;
    uv_mutex_lock(&mailbox->lock);
    CAL_AUTO void **letters = CAL_TAKE(mailbox->letters);
    size_t count = mailbox->count;
    mailbox->count = 0;
    uv_mutex_unlock(&mailbox->lock);
    for (size_t i = 0; i < count; i++)
        mailbox->deliver(mailbox->user, letters[i]);
}

void cal_mailbox_open(cal_mailbox *mailbox, uv_loop_t *loop,
                      void (*deliver)(void *user, void *letter), void *user)
{
    *mailbox = (cal_mailbox){.wakeup.data = mailbox, .deliver = deliver, .user = user};
    uv_mutex_init(&mailbox->lock);
    uv_async_init(loop, &mailbox->wakeup, deliver_all);
}

void cal_mailbox_post(cal_mailbox *mailbox, void *letter)
{
    /* Waking under the lock keeps the last letter from closing the mailbox before this returns. */
    uv_mutex_lock(&mailbox->lock);
    CAL_PUSH(mailbox->letters, mailbox->count, letter);
    uv_async_send(&mailbox->wakeup);
    uv_mutex_unlock(&mailbox->lock);
}

void cal_mailbox_close(cal_mailbox *mailbox)
{
    uv_close((uv_handle_t *)&mailbox->wakeup, NULL);
    uv_mutex_destroy(&mailbox->lock);
}
