#include "prefetch/reader.h"

#include <assert.h>
#include <errno.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"
#include "prefetch/image.h"

typedef struct {
    ps_read rest;     /* what is still to come */
    bool was_direct;  /* how its latest attempt was made */
    uint64_t ordinal; /* of its submission, from 1; 0 while the entry is free */
} entry;

struct ps_reader {
    struct io_uring uring;
    int uring_error;
    uint32_t n_in_kernel;
    entry entries[PS_READ_DEPTH];
    uint32_t n_in_flight;
    uint64_t n_submitted;
};

ps_status ps_reader_create(ps_reader **out, ps_error *err)
{
    *out = calloc(1, sizeof **out);
    if (!*out)
        return ps_fail_memory(err, "the disk reader");
    (*out)->uring_error = -io_uring_queue_init(PS_READ_DEPTH, &(*out)->uring, 0);
    return PS_OK;
}

/* The next completion's entry and result, or a negative errno if waiting itself failed. */
static int wait_for_kernel(ps_reader *reader, entry **done, ssize_t *result)
{
    struct io_uring_cqe *cqe;
    int code;
    do
        code = io_uring_wait_cqe(&reader->uring, &cqe);
    while (code == -EINTR);
    if (code < 0)
        return code;
    *done = io_uring_cqe_get_data(cqe);
    *result = cqe->res;
    io_uring_cqe_seen(&reader->uring, cqe);
    reader->n_in_kernel--;
    return 0;
}

void ps_reader_destroy(ps_reader *reader)
{
    if (!reader)
        return;
    entry *done;
    ssize_t result;
    while (reader->n_in_kernel && wait_for_kernel(reader, &done, &result) == 0)
        continue;
    if (!reader->uring_error)
        io_uring_queue_exit(&reader->uring);
    free(reader);
}

int ps_reader_uring_error(const ps_reader *reader)
{
    return reader->uring_error;
}

uint32_t ps_reader_in_flight(const ps_reader *reader)
{
    return reader->n_in_flight;
}

static int choose_fd(entry *e)
{
    e->was_direct = atomic_load(&e->rest.file->is_direct);
    return e->was_direct ? e->rest.file->direct_fd : e->rest.file->buffered_fd;
}

/* At a file's tail the exact length would be refused; the rounded one comes back short. */
static unsigned padded_bytes(const entry *e)
{
    return (unsigned)ps_round_up(e->rest.bytes, PS_PAGE_BYTES);
}

static ps_status start_attempt(ps_reader *reader, entry *e, ps_error *err)
{
    if (reader->uring_error)
        return PS_OK; /* finish_attempt does the whole read */
    struct io_uring_sqe *sqe = io_uring_get_sqe(&reader->uring);
    assert(sqe); /* there are as many as entries */
    io_uring_prep_read(sqe, choose_fd(e), e->rest.to, padded_bytes(e), e->rest.offset);
    io_uring_sqe_set_data(sqe, e);
    int code;
    do
        code = io_uring_submit(&reader->uring);
    while (code == -EINTR);
    if (code != 1)
        return ps_file_fail_read(e->rest.file, e->rest.offset, code < 0 ? -code : EAGAIN, err);
    reader->n_in_kernel++;
    return PS_OK;
}

/* *result is a count of bytes or a negative errno. */
static ps_status finish_attempt(ps_reader *reader, entry **done, ssize_t *result, ps_error *err)
{
    if (!reader->uring_error) {
        const int code = wait_for_kernel(reader, done, result);
        return code ? ps_fail(err, PS_IO, "waiting for the disk failed: %s", strerror(-code))
                    : PS_OK;
    }
    entry *oldest = reader->entries;
    for (entry *e = reader->entries; e < reader->entries + PS_READ_DEPTH; e++)
        if (e->ordinal && (!oldest->ordinal || e->ordinal < oldest->ordinal))
            oldest = e;
    const ssize_t got =
        pread(choose_fd(oldest), oldest->rest.to, padded_bytes(oldest), (off_t)oldest->rest.offset);
    *result = got < 0 ? -errno : got;
    *done = oldest;
    return PS_OK;
}

ps_status ps_reader_submit(ps_reader *reader, const ps_read *read, ps_error *err)
{
    /* Some file systems take any alignment, and would hide a mistake. */
    assert(read->offset % PS_PAGE_BYTES == 0 && (uintptr_t)read->to % PS_PAGE_BYTES == 0);
    assert(reader->n_in_flight < PS_READ_DEPTH && read->bytes <= PS_READ_BYTES);
    entry *e = reader->entries;
    while (e->ordinal)
        e++;
    *e = (entry){.rest = *read, .ordinal = ++reader->n_submitted};
    reader->n_in_flight++;
    return start_attempt(reader, e, err);
}

/* Readies an entry whose attempt gave `result` for another attempt, if one can help. */
static ps_status prepare_retry(entry *e, ssize_t result, ps_error *err)
{
    ps_read *rest = &e->rest;
    if (result == -EINVAL && e->was_direct) {
        atomic_store(&rest->file->is_direct, false);
        return PS_OK;
    }
    if (result == -EINTR || result == -EAGAIN)
        return PS_OK;
    if (result < 0)
        return ps_file_fail_read(rest->file, rest->offset, (int)-result, err);

    /* A short read resumes at a page boundary. Less than a page is most likely the file's end,
     * which a plain read of the rest either reports or gets past. */
    size_t step = (size_t)result / PS_PAGE_BYTES * PS_PAGE_BYTES;
    if (!step) {
        PS_TRY(ps_file_read(rest->file, rest->to, rest->offset, rest->bytes, err));
        step = rest->bytes;
    }
    rest->offset += step;
    rest->to += step;
    rest->bytes -= step;
    return PS_OK;
}

ps_status ps_reader_reap(ps_reader *reader, void **tag, ps_error *err)
{
    assert(reader->n_in_flight);
    for (;;) {
        entry *e = NULL;
        ssize_t result = 0;
        PS_TRY(finish_attempt(reader, &e, &result, err));
        if (result >= (ssize_t)e->rest.bytes)
            e->rest.bytes = 0;
        else
            PS_TRY(prepare_retry(e, result, err));
        if (!e->rest.bytes) {
            e->ordinal = 0;
            reader->n_in_flight--;
            *tag = e->rest.tag;
            return PS_OK;
        }
        PS_TRY(start_attempt(reader, e, err));
    }
}
