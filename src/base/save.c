#include "base/save.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/size.h"

bool ps_save_folders(const char *path)
{
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (access(folder, F_OK) != 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
            return false;
    }
    return true;
}

int ps_save_descriptor(const char *path)
{
    static const struct {
        const char *name;
        int fd;
    } standard[] = {{"-", 1}, {"/dev/stdin", 0}, {"/dev/stdout", 1}, {"/dev/stderr", 2}};
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    for (size_t i = 0; i < PS_COUNT(standard); i++)
        if (strcmp(path, standard[i].name) == 0)
            return standard[i].fd;
    for (size_t i = 0; i < PS_COUNT(folders); i++) {
        if (strncmp(path, folders[i], strlen(folders[i])) != 0)
            continue;
        const char *number = path + strlen(folders[i]);
        if (*number && !number[strspn(number, "0123456789")])
            return (int)PS_MIN(strtol(number, NULL, 10), INT_MAX);
    }
    return -1;
}

FILE *ps_save_open(const char *path)
{
    const int fd = ps_save_descriptor(path);
    if (fd < 0)
        return fopen(path, "we");
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    FILE *file = copy < 0 ? NULL : fdopen(copy, "w");
    if (copy >= 0 && !file)
        close(copy);
    return file;
}

bool ps_path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool ps_path_leads_to(const char *path, const struct stat *file)
{
    struct stat named;
    return stat(path, &named) == 0 && named.st_dev == file->st_dev && named.st_ino == file->st_ino;
}

bool ps_path_leads_to_fd(const char *path, int fd)
{
    struct stat held;
    return fstat(fd, &held) == 0 && ps_path_leads_to(path, &held);
}

void ps_save_inherit(int fd, const struct stat *old)
{
    fchmod(fd, old->st_mode & 0777);
    (void)!fchown(fd, old->st_uid, old->st_gid);
}

static bool write_and_close(FILE *file, const void *bytes, size_t length, bool syncs)
{
    if (!file)
        return false;
    const bool is_written = fwrite(bytes, 1, length, file) == length && fflush(file) == 0 &&
                            (!syncs || fsync(fileno(file)) == 0 || errno == EINVAL);
    const int cause = errno;
    const bool is_closed = fclose(file) == 0;
    if (!is_written)
        errno = cause;
    return is_written && is_closed;
}

bool ps_save_file(const char *path, const char *draft_folder, const void *bytes, size_t length)
{
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    const bool is_dangling = !exists && lstat(path, &old) == 0;
    if (ps_save_descriptor(path) >= 0 || strncmp(path, "/proc/", 6) == 0 || is_dangling ||
        (exists && (!S_ISREG(old.st_mode) || old.st_nlink > 1)))
        return write_and_close(ps_save_open(path), bytes, length, false);

    char resolved[PATH_MAX], beside[PATH_MAX], draft[PATH_MAX + 64];
    const char *target = exists ? realpath(path, resolved) : path;
    if (!target)
        return false;
    snprintf(beside, sizeof beside, "%s", target);
    /* The time too, because containers that share a folder also share process ids. */
    snprintf(draft, sizeof draft, "%s/.penstock-%d-%.9f",
             draft_folder ? draft_folder : dirname(beside), getpid(), ps_clock_seconds());
    FILE *file = fopen(draft, "wxe");
    if (file && exists)
        ps_save_inherit(fileno(file), &old);
    if (write_and_close(file, bytes, length, true) && rename(draft, target) == 0)
        return true;
    const int cause = errno;
    unlink(draft);
    /* A file of the user's in someone else's folder, or one that is mounted by itself. */
    if (exists && (cause == EACCES || cause == EPERM || cause == EBUSY || cause == EROFS))
        return write_and_close(ps_save_open(path), bytes, length, false);
    errno = cause;
    return false;
}
