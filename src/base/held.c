/* A write moves a file's mtime before it changes a byte, so fstat after a read is enough to see it.
 * But `cp -p` and its like put the mtime back. That leaves only a new ctime, as a harmless rename
 * or chmod does, and inotify tells which it was. */
#include "base/held.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    WRITES = IN_MODIFY | IN_CLOSE_WRITE, /* a write through a mapping shows only as the second */
    HARMLESS = IN_ATTRIB | IN_MOVE_SELF,
    EVENT_WAIT_MS = 1000, /* an event is queued just after the ctime has moved */
    REFRESH_SHARE = 200,  /* asking a file server takes at most 1 part in so many of the time */
};

typedef struct {
    char *path;
    int fd, watch;
    struct stat seen;
    uint32_t events;     /* since `seen` */
    const char *verdict; /* what happened to it, once something has */
} file;

struct ps_held {
    file *files;
    size_t count;
    int inotify; /* -1 if the system has none to give */
    double next_refresh;
};

/* Closing an inotify descriptor blocks for some 15 ms, so the last one is kept for the next use. */
static atomic_int spare_inotify = -1;

static void keep_spare(int inotify)
{
    const int older = atomic_exchange(&spare_inotify, inotify);
    if (older >= 0)
        close(older);
}

__attribute__((destructor)) static void close_spare(void)
{
    keep_spare(-1);
}

ps_status ps_held_create(ps_held **out, ps_error *err)
{
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ps_fail_memory(err, "the list of open files");
    const int spare = atomic_exchange(&spare_inotify, -1);
    (*out)->inotify = spare >= 0 ? spare : inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return PS_OK;
}

void ps_held_destroy(ps_held *held)
{
    if (!held)
        return;
    for (size_t i = 0; i < held->count; i++) {
        inotify_rm_watch(held->inotify, held->files[i].watch);
        if (held->files[i].fd >= 0)
            close(held->files[i].fd);
        free(held->files[i].path);
    }
    while (read(held->inotify, &(struct inotify_event){0}, sizeof(struct inotify_event)) > 0)
        continue;
    keep_spare(held->inotify);
    free(held->files);
    free(held);
}

ps_status ps_held_add(ps_held *held, int fd, const char *path, ps_error *err)
{
    file *files = reallocarray(held->files, held->count + 1, sizeof *files);
    if (!files)
        return ps_fail_memory(err, "the list of open files");
    held->files = files;
    file *f = &files[held->count++];
    *f = (file){.path = strdup(path), .fd = -1, .watch = -1};
    if (!f->path)
        return ps_fail_memory(err, "the list of open files");
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    f->watch = inotify_add_watch(held->inotify, link, WRITES | HARMLESS);
    f->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (f->fd < 0 || fstat(fd, &f->seen) != 0)
        return ps_fail(err, PS_IO, "cannot open %s: %s", path, strerror(errno));
    return PS_OK;
}

int ps_held_fd(const ps_held *held, size_t nth)
{
    return held->files[nth].fd;
}

/* False if none came. An event of a file carries no name, so all are of one size. */
static bool take_events(ps_held *held, int wait_ms)
{
    struct inotify_event event;
    bool has_any = false;
    while (wait_ms && poll(&(struct pollfd){held->inotify, POLLIN, 0}, 1, wait_ms) < 0 &&
           errno == EINTR)
        continue;
    while (read(held->inotify, &event, sizeof event) == sizeof event) {
        has_any = true;
        for (file *f = held->files; f < held->files + held->count; f++)
            f->events |= event.mask & IN_Q_OVERFLOW ? WRITES
                         : f->watch == event.wd     ? event.mask
                                                    : 0;
    }
    return has_any;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Of a new ctime. What another machine does to a shared file gives no event here. */
static bool is_harmless(ps_held *held, file *f, const struct stat *now)
{
    const bool is_explained = now->st_nlink != f->seen.st_nlink ||
                              now->st_mode != f->seen.st_mode || now->st_uid != f->seen.st_uid ||
                              now->st_gid != f->seen.st_gid;
    take_events(held, 0);
    while (!is_explained && !f->events && f->watch >= 0 && take_events(held, EVENT_WAIT_MS))
        continue;
    return !(f->events & WRITES) && (is_explained || f->events);
}

static const char *examine(ps_held *held, file *f)
{
    struct stat now;
    if (fstat(f->fd, &now) != 0)
        return "became unreadable";
    if (now.st_size < f->seen.st_size)
        return "was truncated";
    /* Where times are coarse, a write just after an earlier one shows only as an event. */
    if (f->events & IN_MODIFY || now.st_size != f->seen.st_size ||
        !is_same_time(now.st_mtim, f->seen.st_mtim))
        return "was changed";
    if (is_same_time(now.st_ctim, f->seen.st_ctim))
        return NULL;
    if (!is_harmless(held, f, &now))
        return "was changed";
    /* The events may include that of something later than `now`, which has to stay explained. */
    f->seen = now;
    if (fstat(f->fd, &now) == 0 && is_same_time(now.st_ctim, f->seen.st_ctim))
        f->events = 0;
    return NULL;
}

/* A network file system would answer fstat from a cache that may be a minute old. */
static void refresh(ps_held *held)
{
    const double began = ps_clock_seconds();
    if (began < held->next_refresh)
        return;
    for (size_t i = 0; i < held->count; i++)
        statx(held->files[i].fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS,
              &(struct statx){0});
    held->next_refresh = began + REFRESH_SHARE * (ps_clock_seconds() - began);
}

ps_status ps_held_check(ps_held *held, ps_error *err)
{
    if (!held)
        return PS_OK;
    refresh(held);
    take_events(held, 0);
    for (size_t i = 0; i < held->count; i++) {
        file *f = &held->files[i];
        f->verdict = f->verdict ? f->verdict : examine(held, f);
        if (f->verdict)
            return ps_fail(err, PS_IO,
                           "%s %s while in use; start again once it is whole. To replace a file "
                           "that is in use, write the new one beside it and `mv` it into place",
                           f->path, f->verdict);
    }
    return PS_OK;
}
