#include "server/http/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} endpoint;

static void describe(const endpoint *end, __be32 *address, __be16 *port)
{
    if (end->any.sa_family == AF_INET6) {
        memcpy(address, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
        *port = end->v6.sin6_port;
    } else {
        *address = end->v4.sin_addr.s_addr;
        *port = end->v4.sin_port;
    }
}

/* Finds the owner of the TCP socket that is bound to `from` and connected to `to`. */
static bool find_owner(const endpoint *from, const endpoint *to, uid_t *out)
{
    struct {
        struct nlmsghdr head;
        struct inet_diag_req_v2 body;
    } question = {{.nlmsg_len = sizeof question,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
                  {.sdiag_family = from->any.sa_family,
                   .sdiag_protocol = IPPROTO_TCP,
                   .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct inet_diag_sockid *wanted = &question.body.id;
    describe(from, wanted->idiag_src, &wanted->idiag_sport);
    describe(to, wanted->idiag_dst, &wanted->idiag_dport);
    struct {
        struct nlmsghdr head;
        struct inet_diag_msg body;
    } answer = {0};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return false;
    bool answered = send(fd, &question, sizeof question, 0) == sizeof question &&
                    recv(fd, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                    answer.head.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(fd);
    *out = answer.body.idiag_uid;
    /* A socket that its program has closed has no inode, and is reported as root's whoever made it.
     * For one that is gone altogether, the kernel answers with any listener on its port. */
    return answered && answer.body.idiag_inode && answer.body.id.idiag_dport == wanted->idiag_dport;
}

cal_status cal_peer_check_user(int connection, cal_error *err)
{
    endpoint own = {0}, peer = {0};
    uid_t user;
    if (getsockname(connection, &own.any, &(socklen_t){sizeof own}) == 0 &&
        getpeername(connection, &peer.any, &(socklen_t){sizeof peer}) == 0 &&
        find_owner(&peer, &own, &user) && (user == 0 || user == geteuid()))
        return CAL_OK;
    return cal_fail(err, CAL_FORBIDDEN, "foreign_user",
                    "this daemon has no tokens, so it serves only root and the user that runs it; "
                    "to share it, give it tokens in --token-file or CALIBD_TOKENS");
}

cal_status cal_peer_check_kernel(int listener, cal_error *err)
{
    endpoint own = {0}, nobody = {0};
    uid_t user;
    if (getsockname(listener, &own.any, &(socklen_t){sizeof own}) == 0 &&
        find_owner(&own, &nobody, &user))
        return CAL_OK;
    return cal_fail(err, CAL_FORBIDDEN, "usage",
                    "this system does not say which user a connection comes from, so any user of "
                    "it could use the daemon; give tokens in --token-file or CALIBD_TOKENS, or "
                    "pass --allow-anonymous");
}
