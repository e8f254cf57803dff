#include "base/save.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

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

static bool names_a_descriptor(const char *path)
{
    return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           strncmp(path, "/proc/", 6) == 0;
}

bool ps_save_file(const char *path, const char *draft_folder, const void *bytes, size_t length)
{
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (exists && (!S_ISREG(old.st_mode) || names_a_descriptor(path)))
        return write_and_close(fopen(path, "we"), bytes, length, false);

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
        fchmod(fileno(file), old.st_mode & 0777);
    if (write_and_close(file, bytes, length, true) && rename(draft, target) == 0)
        return true;
    const int cause = errno;
    unlink(draft);
    /* A file of the user's in someone else's folder, or one that is mounted by itself. */
    if (exists && (cause == EACCES || cause == EPERM || cause == EBUSY || cause == EROFS))
        return write_and_close(fopen(path, "we"), bytes, length, false);
    errno = cause;
    return false;
}
