#include "server/http/hangups.h"

#include <sys/epoll.h>
#include <unistd.h>

/* Errors and resets are reported whatever `events` asks for. */
static void await(const cal_hangups *self, int operation, cal_watched_client *client,
                  uint32_t events)
{
    struct epoll_event event = {events | EPOLLONESHOT, {.ptr = client}};
    epoll_ctl(self->epoll_fd, operation, client->fd, &event);
}

static void read_events(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    const cal_hangups *self = poll->data;
    for (struct epoll_event event; epoll_wait(self->epoll_fd, &event, 1, 0) == 1;) {
        cal_watched_client *client = event.data.ptr;
        bool is_gone = event.events & (EPOLLERR | EPOLLHUP);
        if (!is_gone) {
            send(client->fd, "\n", 1, MSG_OOB | MSG_DONTWAIT | MSG_NOSIGNAL);
            await(self, EPOLL_CTL_MOD, client, 0);
        }
        self->on_close(client->user, is_gone);
    }
}

cal_status cal_hangups_open(cal_hangups *self, uv_loop_t *loop, cal_hangup_handler *on_close,
                            cal_error *err)
{
    *self = (cal_hangups){epoll_create1(EPOLL_CLOEXEC), {.data = self}, on_close};
    if (self->epoll_fd < 0)
        return cal_fail_errno(err, "cannot watch connections");
    uv_poll_init(loop, &self->poll, self->epoll_fd);
    uv_poll_start(&self->poll, UV_READABLE, read_events);
    return CAL_OK;
}

void cal_hangups_close(cal_hangups *self)
{
    uv_close((uv_handle_t *)&self->poll, NULL);
    close(self->epoll_fd);
}

void cal_hangups_watch(cal_hangups *self, cal_watched_client *client)
{
    await(self, EPOLL_CTL_ADD, client, EPOLLRDHUP);
}

void cal_hangups_forget(cal_hangups *self, const cal_watched_client *client)
{
    epoll_ctl(self->epoll_fd, EPOLL_CTL_DEL, client->fd, NULL);
}
