#include "base/outfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/save.h"
#include "base/size.h"

enum { LOCK_POLL_US = 50000 };

#define PARTIAL "%s.penstock-partial"
#define ELSEWHERE "free some space, or choose another PENSTOCK_CACHE"

static ps_status fail_write(const ps_outfile *output, int error, ps_error *err)
{
    return ps_fail(err, PS_IO, "cannot write %s: %s%s", output->path, strerror(error),
                   error == ENOSPC || error == EDQUOT ? "; " ELSEWHERE : "");
}

/* Polls, so that the user can interrupt. */
static ps_status lock(const ps_outfile *output, int fd, const ps_monitor *monitor, ps_error *err)
{
    for (bool told = false; flock(fd, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK)
            return ps_fail(err, PS_IO, "cannot lock %s: %s; choose another PENSTOCK_CACHE",
                           output->partial_path, strerror(errno));
        if (!told)
            ps_monitor_notice(monitor, "waiting for another import into %s", output->path);
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){.what = "importing", .total = 1}, err));
        usleep(LOCK_POLL_US);
    }
    return PS_OK;
}

bool ps_outfile_would_replace(const char *path, const struct stat *file)
{
    char partial_path[PATH_MAX + sizeof PARTIAL];
    snprintf(partial_path, sizeof partial_path, PARTIAL, path);
    return ps_path_leads_to(path, file) || ps_path_leads_to(partial_path, file);
}

ps_status ps_outfile_open(ps_outfile *output, const char *path, const ps_monitor *monitor,
                          ps_error *err)
{
    *output = (ps_outfile){.path = path};
    struct stat info;
    if (!*path || ps_save_descriptor(path) >= 0 ||
        (stat(path, &info) == 0 && !S_ISREG(info.st_mode)))
        return ps_fail(err, PS_USAGE, "'%s' is not a regular file: name one, such as model.gguf",
                       path);
    if (asprintf(&output->partial_path, PARTIAL, path) < 0) {
        output->partial_path = NULL;
        return ps_fail_memory(err, path);
    }
    ps_status status = PS_OK;
    while (status == PS_OK && !output->file) {
        /* With O_APPEND, another program's truncation leaves a wrong size, and not a hole. */
        const int fd =
            open(output->partial_path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (fd < 0)
            return fail_write(output, errno, err);
        status = lock(output, fd, monitor, err);
        /* The lock's last holder renames or removes the file; then we start again. */
        if (status == PS_OK && ps_path_leads_to_fd(output->partial_path, fd) &&
            (ftruncate(fd, 0) != 0 || !(output->file = fdopen(fd, "w"))))
            status = fail_write(output, errno, err);
        if (!output->file)
            close(fd);
    }
    return status;
}

ps_status ps_outfile_check_space(const ps_outfile *output, uint64_t bytes, ps_error *err)
{
    struct statvfs disk;
    if (fstatvfs(fileno(output->file), &disk) != 0 || disk.f_blocks == 0)
        return PS_OK; /* some network filesystems do not say */
    const uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (bytes <= free_bytes)
        return PS_OK;
    return ps_fail(err, PS_IO, "%s needs %s, and its disk has %s free: " ELSEWHERE, output->path,
                   ps_size_format(bytes).text, ps_size_format(free_bytes).text);
}

void ps_outfile_write(ps_outfile *output, const void *data, size_t bytes)
{
    output->bytes += bytes;
    if (output->file && !output->error && fwrite(data, 1, bytes, output->file) != bytes)
        output->error = errno;
}

ps_status ps_outfile_check(const ps_outfile *output, ps_error *err)
{
    return output->error ? fail_write(output, output->error, err) : PS_OK;
}

ps_status ps_outfile_commit(ps_outfile *output, ps_error *err)
{
    PS_TRY(ps_outfile_check(output, err));
    struct stat info;
    if (fflush(output->file) != 0 || fsync(fileno(output->file)) != 0 ||
        fstat(fileno(output->file), &info) != 0)
        return fail_write(output, errno, err);
    if (!ps_path_leads_to(output->partial_path, &info) || (uint64_t)info.st_size != output->bytes)
        return ps_fail(err, PS_IO,
                       "%s was changed or deleted while it was being written; try again",
                       output->partial_path);
    if (rename(output->partial_path, output->path) != 0)
        return fail_write(output, errno, err);
    fclose(output->file);
    output->file = NULL;
    return PS_OK;
}

void ps_outfile_close(ps_outfile *output)
{
    if (output->file) {
        if (ps_path_leads_to_fd(output->partial_path, fileno(output->file)))
            unlink(output->partial_path); /* while the lock still makes it ours */
        fclose(output->file);
    }
    free(output->partial_path);
}
