#include "server/http/listener.h"

#include "engine/base/memory.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

cal_status cal_address_parse(const char *text, cal_address *out, cal_error *err)
{
    const char *colon = strrchr(text, ':');
    const char *port = colon ? colon + 1 : "";
    if (!*port || colon == text || port[strspn(port, "0123456789")] ||
        strtoul(port, NULL, 10) > UINT16_MAX)
        return cal_fail(err, CAL_INVALID, "usage",
                        "--listen must be HOST:PORT, such as 127.0.0.1:8417, not '%s'", text);
    int brackets = *text == '[' && colon[-1] == ']';
    CAL_AUTO char *host = cal_format("%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    int code = getaddrinfo(host, port, &hints, &found);
    if (code != 0 || !found)
        return cal_fail(err, CAL_INVALID, "usage", "cannot resolve '%s' in --listen: %s", host,
                        gai_strerror(code));
    /* For a name with both kinds of address, every client can reach the IPv4 one. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        if (each->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = each;
    *out = (cal_address){.length = chosen->ai_addrlen};
    memcpy(&out->storage, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    return CAL_OK;
}

bool cal_address_is_loopback(const cal_address *address)
{
    const struct sockaddr_in *v4 = (const void *)&address->storage;
    const struct sockaddr_in6 *v6 = (const void *)&address->storage;
    if (address->storage.ss_family == AF_INET)
        return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
}

char *cal_address_text(const cal_address *address)
{
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
    getnameinfo((const struct sockaddr *)&address->storage, address->length, host, sizeof host,
                port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    return address->storage.ss_family == AF_INET6 ? cal_format("[%s]:%s", host, port)
                                                  : cal_format("%s:%s", host, port);
}

/* Connections inherit this bound on the bytes that wait unsent in the kernel. Without it megabytes
 * may wait, and a client that reads them slowly gives the daemon nothing to do for so long that it
 * seems silent. It must be over twice loopback's segment of 64 KiB: a corked socket holds back a
 * partial segment, and would count as full until the cork's timer fires after 200 ms. */
static void limit_unsent_bytes(int listener)
{
    const int size_bytes = 1 << 17;
    setsockopt(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &size_bytes, sizeof size_bytes);
}

/* Connections inherit these too. A client whose machine or network has gone sends nothing, and only
 * the kernel's probes can find that out. */
static void probe_silent_clients(int listener)
{
    const int yes = 1, seconds = 15;
    setsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &yes, sizeof yes);
    setsockopt(listener, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    setsockopt(listener, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
}

cal_status cal_listen(cal_address *address, int *fd, cal_error *err)
{
    const int yes = 1;
    struct sockaddr *raw = (struct sockaddr *)&address->storage;
    CAL_AUTO char *text = cal_address_text(address);
    int listener = socket(raw->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 && setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
        bind(listener, raw, address->length) == 0 && listen(listener, SOMAXCONN) == 0 &&
        getsockname(listener, raw, &address->length) == 0) {
        limit_unsent_bytes(listener);
        probe_silent_clients(listener);
        *fd = listener;
        return CAL_OK;
    }
    cal_status status = cal_fail_errno(err, "cannot listen on %s (see --listen)", text);
    if (listener >= 0)
        close(listener);
    return status;
}
