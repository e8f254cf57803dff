#include "prefetch/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void ps_file_borrow(ps_file *file, int fd, const char *path)
{
    /* O_DIRECT is shared by all copies of a descriptor, so the file has to be opened again. */
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    *file = (ps_file){.path = path, .buffered_fd = fd, .is_borrowed = true};
    file->direct_fd = open(link, O_RDONLY | O_CLOEXEC | O_DIRECT);
    atomic_init(&file->is_direct, file->direct_fd >= 0);
}

ps_status ps_file_open(ps_file *file, const char *path, ps_error *err)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const int cause = errno;
    ps_file_borrow(file, fd, path);
    file->is_borrowed = false;
    return fd < 0 ? ps_fail(err, PS_IO, "cannot open %s: %s", path, strerror(cause)) : PS_OK;
}

void ps_file_close(ps_file *file)
{
    if (file->direct_fd >= 0)
        close(file->direct_fd);
    if (file->buffered_fd >= 0 && !file->is_borrowed)
        close(file->buffered_fd);
}

void ps_file_expect(const ps_file *file, uint64_t offset, size_t bytes)
{
    posix_fadvise(file->buffered_fd, (off_t)offset, (off_t)bytes, POSIX_FADV_WILLNEED);
}

void ps_file_forget(const ps_file *file, uint64_t offset, size_t bytes)
{
    if (!atomic_load(&file->is_direct))
        posix_fadvise(file->buffered_fd, (off_t)offset, (off_t)bytes, POSIX_FADV_DONTNEED);
}

ps_status ps_file_read(const ps_file *file, void *to, uint64_t offset, size_t bytes, ps_error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file->buffered_fd, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return ps_file_fail_read(file, offset + done, got ? errno : 0, err);
    }
    return PS_OK;
}

ps_status ps_file_fail_read(const ps_file *file, uint64_t offset, int error, ps_error *err)
{
    struct stat now;
    if (!error && fstat(file->buffered_fd, &now) == 0)
        return ps_fail(err, PS_IO,
                       "%s was truncated while in use: it has weights at byte %" PRIu64
                       " but is now %jd bytes long; restore it or download it again",
                       file->path, offset, (intmax_t)now.st_size);
    return ps_fail(err, PS_IO, "cannot read %s at byte %" PRIu64 ": %s", file->path, offset,
                   strerror(error ? error : errno));
}
