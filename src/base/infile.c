#include "base/infile.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bom.h"
#include "base/size.h"

#define MAX_LOADED_BYTES (64 * PS_MIB)

static const struct {
    const char *start, *verdict;
} impostors[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the file itself: run `git lfs pull`"},
    {"<!doctype html", "an HTML page: download the raw file"},
    {"<html", "an HTML page: download the raw file"},
    {"\xFF\xFE{", "UTF-16 text: save it as UTF-8"},
};

ps_infile_path ps_infile_join(const char *folder, const char *name)
{
    ps_infile_path path;
    snprintf(path.text, sizeof path.text, "%s%s%s", folder,
             ps_infile_ends_with(folder, "/") ? "" : "/", name);
    return path;
}

bool ps_infile_exists(const char *folder, const char *name)
{
    struct stat info;
    return lstat(ps_infile_join(folder, name).text, &info) == 0;
}

bool ps_infile_ends_with(const char *name, const char *suffix)
{
    const size_t length = strlen(name), tail = strlen(suffix);
    return length >= tail && strcmp(name + length - tail, suffix) == 0;
}

ps_status ps_infile_read(int fd, const char *path, void *out, size_t bytes, uint64_t offset,
                         ps_error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got = pread(fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            return ps_fail(err, PS_BAD_INPUT, "%s was truncated while it was being read", path);
        else if (errno != EINTR)
            return ps_fail(err, PS_IO, "cannot read %s: %s", path, strerror(errno));
    }
    return PS_OK;
}

static ps_status inspect(int fd, uint64_t *bytes, const char *path, ps_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        return ps_fail(err, PS_BAD_INPUT, "%s is not a regular file", path);
    *bytes = (uint64_t)info.st_size;

    char start[32] = {0};
    PS_TRY(ps_infile_read(fd, path, start, PS_MIN(sizeof start - 1, *bytes), 0, err));
    for (size_t i = 0; i < PS_COUNT(impostors); i++)
        if (strncasecmp(start, impostors[i].start, strlen(impostors[i].start)) == 0)
            return ps_fail(err, PS_BAD_INPUT, "%s is %s", path, impostors[i].verdict);
    return PS_OK;
}

ps_status ps_infile_open(int *fd, uint64_t *bytes, const char *path, ps_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO would block the open */
    if (*fd < 0)
        return ps_fail(err, PS_IO, "cannot open %s: %s", path, strerror(errno));
    const ps_status status = inspect(*fd, bytes, path, err);
    if (status != PS_OK) {
        close(*fd);
        *fd = -1;
    }
    return status;
}

ps_status ps_infile_load(char **out, size_t *length, const char *path, ps_error *err)
{
    *out = NULL;
    int fd;
    uint64_t bytes;
    PS_TRY(ps_infile_open(&fd, &bytes, path, err));

    char *data = NULL;
    ps_status status;
    if (bytes > MAX_LOADED_BYTES)
        status = ps_fail(err, PS_UNSUPPORTED, "%s is %s; the limit for such a file is %s", path,
                         ps_size_format(bytes).text, ps_size_format(MAX_LOADED_BYTES).text);
    else if (!(data = calloc(bytes + 1, 1)))
        status = ps_fail_memory(err, path);
    else
        status = ps_infile_read(fd, path, data, bytes, 0, err);
    close(fd);
    if (status != PS_OK) {
        free(data);
        return status;
    }
    *out = data;
    *length = bytes;
    return PS_OK;
}

ps_status ps_infile_load_text(char **out, size_t *length, const char *path, ps_error *err)
{
    PS_TRY(ps_infile_load(out, length, path, err));
    char *text = *out;
    size_t kept = 0;
    for (size_t i = ps_bom_length(text, *length); i < *length; i++)
        if (text[i] != '\r' || text[i + 1] != '\n')
            text[kept++] = text[i];
    text[kept] = '\0';
    *length = kept;
    return PS_OK;
}
