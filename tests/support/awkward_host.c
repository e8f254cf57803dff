/* Preloaded by end-to-end tests, to stand for hosts that refuse things or are slow.
 *
 *     AWKWARD_DIRECT=open    opening with O_DIRECT fails
 *     AWKWARD_DIRECT=read    it succeeds, and every read of that file fails
 *     AWKWARD_URING=1        io_uring is forbidden
 *     AWKWARD_POPULATE=old   MADV_POPULATE_WRITE is unknown, as before Linux 5.14
 *     AWKWARD_POPULATE=full  it finds no RAM
 *     AWKWARD_ROOT=FOLDER    memory and CPU limits are read from under that folder
 *     AWKWARD_GATE=FOLDER    while FOLDER/shut exists, a pread waits until it can remove
 * FOLDER/ticket
 */
#undef _FILE_OFFSET_BITS /* so that each function below keeps its own name */
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int io_uring_queue_init(unsigned entries, void *ring, unsigned flags);

static bool is_set(const char *name, const char *value)
{
    const char *found = getenv(name);
    return found && strcmp(found, value) == 0;
}

int io_uring_queue_init(unsigned entries, void *ring, unsigned flags)
{
    return is_set("AWKWARD_URING", "1") ? -EPERM : REAL(io_uring_queue_init)(entries, ring, flags);
}

int madvise(void *addr, size_t len, int advice)
{
    if (advice != MADV_POPULATE_WRITE || !getenv("AWKWARD_POPULATE"))
        return REAL(madvise)(addr, len, advice);
    errno = is_set("AWKWARD_POPULATE", "old") ? EINVAL : ENOMEM;
    return -1;
}

static const char *moved(const char *file, char path[PATH_MAX])
{
    static const char *const limits[] = {"/proc/meminfo",        "/proc/self/cgroup",
                                         "/proc/self/mountinfo", "/proc/spl/",
                                         "/proc/sys/vm/",        "/sys/fs/cgroup"};
    const char *root = getenv("AWKWARD_ROOT");
    for (size_t i = 0; root && i < sizeof limits / sizeof *limits; i++) {
        if (strncmp(file, limits[i], strlen(limits[i])) == 0) {
            snprintf(path, PATH_MAX, "%s%s", root, file);
            return path;
        }
    }
    return file;
}

int open64(const char *file, int oflag, ...)
{
    va_list rest;
    va_start(rest, oflag);
    const mode_t mode = oflag & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (oflag & O_DIRECT && is_set("AWKWARD_DIRECT", "open")) {
        errno = EINVAL;
        return -1;
    }
    /* io_uring's reads cannot be intercepted, but the kernel answers EINVAL for this. */
    if (oflag & O_DIRECT && is_set("AWKWARD_DIRECT", "read") && !is_set("AWKWARD_URING", "1"))
        return REAL(open64)("/proc/self/ns/mnt", O_RDONLY);
    char path[PATH_MAX];
    return REAL(open64)(moved(file, path), oflag, mode);
}

static void wait_at_gate(const char *gate)
{
    char shut[PATH_MAX], ticket[PATH_MAX];
    snprintf(shut, sizeof shut, "%s/shut", gate);
    snprintf(ticket, sizeof ticket, "%s/ticket", gate);
    while (access(shut, F_OK) == 0 && unlink(ticket) != 0)
        usleep(1000);
}

ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
    const char *gate = getenv("AWKWARD_GATE");
    if (gate)
        wait_at_gate(gate);
    if (is_set("AWKWARD_DIRECT", "read") && fcntl(fd, F_GETFL) & O_DIRECT) {
        errno = EINVAL;
        return -1;
    }
    return REAL(pread64)(fd, buf, nbytes, offset);
}
