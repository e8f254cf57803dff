#include "serve/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool describe(ps_listener *listener)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    char host[64], port[8];
    if (getsockname(listener->socket, (struct sockaddr *)&address, &length) ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return false;
    snprintf(listener->url, sizeof listener->url,
             address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    listener->is_local = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0 ||
                         strncmp(host, "::ffff:127.", 11) == 0;
    return true;
}

static bool listen_at(ps_listener *listener, const struct addrinfo *address)
{
    const int on = 1;
    listener->socket = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return listener->socket >= 0 &&
           setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
           bind(listener->socket, address->ai_addr, address->ai_addrlen) == 0 &&
           listen(listener->socket, SOMAXCONN) == 0 && describe(listener);
}

ps_status ps_listener_open(ps_listener *listener, const char *host, uint16_t port, ps_error *err)
{
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo *all;
    const int code =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (code == EAI_MEMORY)
        return ps_fail_memory(err, "an address");
    if (code)
        return ps_fail(err, PS_USAGE, "--host '%s' is no address: %s", host, gai_strerror(code));
    const struct addrinfo *chosen = all; /* the first of IPv4, which more clients try */
    for (const struct addrinfo *other = all->ai_next; other; other = other->ai_next)
        if (chosen->ai_family != AF_INET && other->ai_family == AF_INET)
            chosen = other;
    const bool is_listening = listen_at(listener, chosen);
    const int cause = errno;
    freeaddrinfo(all);
    if (is_listening)
        return PS_OK;
    if (listener->socket >= 0)
        close(listener->socket);
    return ps_fail(err, PS_IO, "cannot listen on %s, port %u: %s; give another %s", host, port,
                   strerror(cause), cause == EADDRNOTAVAIL ? "--host" : "--port");
}
