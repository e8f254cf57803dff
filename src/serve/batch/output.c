#include "serve/batch/output.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/infile.h"
#include "base/memstream.h"
#include "base/save.h"
#include "base/size.h"
#include "serve/api/response.h"

enum { BLOCK_BYTES = 16 << 10 };

static ps_status fail_writing(const ps_output *output, int number, ps_error *err)
{
    const bool is_full = number == ENOSPC || number == EDQUOT || number == EFBIG;
    return ps_fail(err, PS_IO, "cannot write %s: %s%s", output->lines.name, strerror(number),
                   is_full && output->is_file ? "; make room, and the same command will go on"
                                              : "");
}

static ps_status fail_changed(const ps_output *output, const char *how, ps_error *err)
{
    return ps_fail(err, PS_IO, "%s was %s while results were being written to it%s",
                   output->lines.name, how,
                   output->is_file ? "; run the same command, which does the requests that it lacks"
                                   : ", so they are lost");
}

static ps_status check_untouched(const ps_output *output, ps_error *err)
{
    struct stat info;
    if (fstat(fileno(output->lines.file), &info) != 0)
        return fail_writing(output, errno, err);
    if (output->is_file ? !ps_path_leads_to(output->lines.name, &info)
                        : output->had_name && !info.st_nlink)
        return fail_changed(output, "replaced, moved or deleted", err);
    if (output->is_file && (uint64_t)info.st_size != output->bytes)
        return fail_changed(output, "changed by another program", err);
    return PS_OK;
}

static ps_status hash_file(const ps_output *output, ps_sha *sha, ps_error *err)
{
    char buffer[1 << 16];
    ps_sha_free(sha);
    for (uint64_t at = 0; at < output->bytes; at += sizeof buffer) {
        const size_t length = PS_MIN(sizeof buffer, output->bytes - at);
        PS_TRY(ps_infile_read(fileno(output->lines.file), output->lines.name, buffer, length, at,
                              err));
        ps_sha_add(sha, buffer, length);
    }
    return PS_OK;
}

static ps_status lock(ps_output *output, const ps_monitor *monitor, ps_error *err)
{
    const char *path = output->lines.name;
    const int fd = fileno(output->lines.file);
    const int failure = flock(fd, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    struct stat held;
    if (fstat(fd, &held) != 0)
        return fail_writing(output, errno, err);
    /* Between our open and our lock, the holder may have put a rewritten file in its place. */
    if (failure == EWOULDBLOCK || !ps_path_leads_to(path, &held))
        return ps_fail(err, PS_IO,
                       "another process is writing %s; wait for it, or name another output (each "
                       "shard needs its own)",
                       path);
    if (failure) /* as on Lustre without its flock option */
        ps_monitor_notice(monitor, "cannot lock %s (%s), so see that no other run writes to it",
                          path, strerror(failure));
    output->bytes = (uint64_t)held.st_size;
    return PS_OK;
}

ps_status ps_output_open(ps_output *output, const char *path, const ps_monitor *monitor,
                         ps_error *err)
{
    const int fd = ps_save_descriptor(path);
    struct stat info;
    output->is_file = fd < 0 && (stat(path, &info) != 0 || S_ISREG(info.st_mode));
    output->lines =
        (ps_lines){.name = fd == STDOUT_FILENO ? "standard output" : path, .limit = 2 * PS_GIB};
    output->lines.file = output->is_file ? fopen(path, "a+be") : ps_save_open(path);
    if (!output->lines.file)
        return fail_writing(output, errno, err);
    output->had_name =
        fstat(fileno(output->lines.file), &info) == 0 && S_ISREG(info.st_mode) && info.st_nlink;
    return output->is_file ? lock(output, monitor, err) : PS_OK;
}

void ps_output_close(ps_output *output)
{
    ps_lines_close(&output->lines);
    ps_sha_free(&output->sha);
}

/* After a failure, takes out what was written of the line that began there. */
static ps_status take_back(ps_output *output, uint64_t begin, ps_status status, ps_error *err)
{
    if (output->is_file && ftruncate(fileno(output->lines.file), (off_t)begin) != 0)
        ps_error_set(err, "%s (its last line is torn until then)", err->message);
    output->bytes = begin;
    return status;
}

static ps_status write_part(ps_output *output, uint64_t begin, const char *text, size_t length,
                            ps_error *err)
{
    PS_TRY(check_untouched(output, err));
    for (size_t done = 0; done < length;) {
        const ssize_t n = write(fileno(output->lines.file), text + done, length - done);
        if (n < 0)
            return take_back(output, begin, fail_writing(output, errno, err), err);
        done += (size_t)n;
    }
    output->bytes += length;
    if (output->is_file)
        ps_sha_add(&output->sha, text, length);
    return PS_OK;
}

ps_status ps_output_cut(ps_output *output, uint64_t bytes, ps_error *err)
{
    const int fd = fileno(output->lines.file);
    char last = '\n';
    PS_TRY(check_untouched(output, err));
    if ((bytes < output->bytes && ftruncate(fd, (off_t)bytes) != 0) ||
        (bytes && pread(fd, &last, 1, (off_t)bytes - 1) < 0))
        return fail_writing(output, errno, err);
    output->bytes = bytes;
    PS_TRY(hash_file(output, &output->sha, err));
    return last == '\n' ? PS_OK : write_part(output, bytes, "\n", 1, err);
}

ps_status ps_output_print(ps_output *output, ps_output_printer *print, void *context, ps_error *err)
{
    const uint64_t begin = output->bytes;
    ps_status status = PS_OK;
    for (bool is_done = false; status == PS_OK && !is_done;) {
        char *text = NULL;
        size_t length = 0;
        FILE *out = ps_memstream_open(&text, &length);
        bool is_good = out;
        while (is_good && !is_done && length < BLOCK_BYTES)
            is_good = print(context, out, &is_done) && fputs(is_done ? "\n" : "", out) >= 0 &&
                      fflush(out) == 0;
        if (out && fclose(out) == 0 && is_good)
            status = write_part(output, begin, text, length, err);
        else if ((status = check_untouched(output, err)) == PS_OK)
            status = take_back(output, begin, ps_fail_memory(err, "a result"), err);
        free(text);
    }
    return status;
}

static bool print_json(void *record, FILE *out, bool *is_done)
{
    *is_done = true;
    return json_dumpf(record, out, PS_API_JSON) == 0;
}

ps_status ps_output_append(ps_output *output, json_t *record, ps_error *err)
{
    const ps_status status = ps_output_print(output, print_json, record, err);
    json_decref(record);
    return status;
}

static ps_status copy_lines(ps_output *output, FILE *to, ps_output_filter *filter, void *context,
                            ps_error *err)
{
    ps_lines *lines = &output->lines;
    PS_TRY(ps_lines_rewind(lines, err));
    for (;;) {
        PS_TRY(ps_lines_next(lines, err));
        if (!lines->text)
            break;
        bool keeps = false;
        PS_TRY(filter(context, &keeps, err));
        if (keeps &&
            (fwrite(lines->text, 1, lines->length, to) != lines->length || fputc('\n', to) == EOF))
            return fail_writing(output, errno, err);
    }
    struct stat info;
    if (fflush(to) || fsync(fileno(to)) || fstat(fileno(lines->file), &info))
        return fail_writing(output, errno, err);
    /* Not every filesystem has modes or locks, and opening has said so where it matters. */
    ps_save_inherit(fileno(to), &info);
    flock(fileno(to), LOCK_EX | LOCK_NB);
    return PS_OK;
}

ps_status ps_output_rewrite(ps_output *output, ps_output_filter *filter, void *context,
                            ps_error *err)
{
    char path[PATH_MAX], draft[PATH_MAX + 32];
    if (!realpath(output->lines.name, path)) /* a link must stay one */
        return fail_writing(output, errno, err);
    /* Hidden from the glob that joins shards, and always the same, so that kills leave only one. */
    const char *name = strrchr(path, '/') + 1;
    snprintf(draft, sizeof draft, "%.*s.%s.penstock", (int)(name - path), path, name);
    unlink(draft);
    FILE *to = fopen(draft, "a+bxe");
    if (!to)
        return ps_fail(err, PS_IO, "cannot create %s, to take old errors out of %s: %s", draft,
                       output->lines.name, strerror(errno));
    ps_status status = copy_lines(output, to, filter, context, err);
    if (status == PS_OK)
        status = check_untouched(output, err);
    if (status == PS_OK && rename(draft, path) != 0)
        status = fail_writing(output, errno, err);
    if (status != PS_OK) {
        unlink(draft);
        fclose(to);
        return status;
    }
    fclose(output->lines.file);
    output->lines.file = to;
    output->bytes = (uint64_t)ftello(to);
    return hash_file(output, &output->sha, err);
}

/* An edit in place that keeps the size shows in no other way: this process moves the mtime too. */
static ps_status check_contents(ps_output *output, ps_error *err)
{
    uint64_t expected, found;
    PS_TRY(ps_sha_finish(&output->sha, &expected, err));
    PS_TRY(hash_file(output, &output->sha, err));
    PS_TRY(ps_sha_finish(&output->sha, &found, err));
    if (found != expected)
        return ps_fail(err, PS_IO,
                       "%s was edited in place while results were being written to it; delete the "
                       "lines that were edited, and run the same command",
                       output->lines.name);
    return PS_OK;
}

ps_status ps_output_sync(ps_output *output, ps_error *err)
{
    if (!output->is_file)
        return check_untouched(output, err);
    if (fdatasync(fileno(output->lines.file)) != 0 && errno != EINVAL)
        return fail_writing(output, errno, err);
    PS_TRY(check_untouched(output, err));
    PS_TRY(check_contents(output, err));
    return check_untouched(output, err); /* reading a large file takes a while */
}
