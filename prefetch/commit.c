#include "prefetch/commit.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/size.h"
#include "prefetch/image.h"

enum {
    /* Other threads cannot map memory during a step, so it is one huge page. */
    STEP_BYTES = 2 << 20,
    MOST_AT_ONCE_BYTES = 16 << 20,
};

struct ps_commit {
    ps_commit_span spans[PS_COMMIT_SPANS];
    size_t total_bytes;
    pthread_t thread;
    sem_t start;
    bool has_started;
    atomic_size_t done_bytes;
    atomic_int failure; /* an errno, or 0 */
    atomic_bool must_stop;
};

/* Returns an errno, or 0. */
static int commit_pages(uint8_t *memory, size_t bytes)
{
    if (madvise(memory, bytes, MADV_POPULATE_WRITE) == 0)
        return 0;
    if (errno != EINVAL)
        return errno;
    /* Linux before 5.14. Adding 0 atomically counts as a write, and loses nobody else's. */
    for (size_t at = 0; at < bytes; at += PS_PAGE_BYTES)
        atomic_fetch_add((volatile atomic_uchar *)(memory + at), 0);
    return 0;
}

static void commit_spans(ps_commit *commit)
{
    for (size_t i = 0; i < PS_COMMIT_SPANS; i++) {
        const ps_commit_span span = commit->spans[i];
        for (size_t at = 0; at < span.bytes && !commit->must_stop && !commit->failure;) {
            const size_t bytes = PS_MIN(STEP_BYTES, span.bytes - at);
            commit->failure = commit_pages(span.memory + at, bytes);
            commit->done_bytes += bytes;
            at += bytes;
        }
    }
}

static void *work(void *context)
{
    ps_commit *commit = context;
    while (sem_wait(&commit->start) != 0 && errno == EINTR)
        continue;
    commit_spans(commit);
    return NULL;
}

static ps_status outcome(const ps_commit *commit, ps_error *err)
{
    if (!commit->failure)
        return PS_OK;
    return ps_fail(err, PS_NO_MEMORY, "cannot take %s of RAM (%s); give a lower params.ram_budget",
                   ps_size_format(commit->total_bytes).text, strerror(commit->failure));
}

ps_status ps_commit_create(ps_commit **out, const ps_commit_span spans[PS_COMMIT_SPANS],
                           ps_error *err)
{
    *out = NULL;
    ps_commit *commit = calloc(1, sizeof *commit);
    if (!commit)
        return ps_fail_memory(err, "taking RAM");
    for (size_t i = 0; i < PS_COMMIT_SPANS; i++) {
        commit->spans[i] = spans[i];
        commit->total_bytes += spans[i].bytes;
    }
    ps_status status;
    if (commit->total_bytes <= MOST_AT_ONCE_BYTES) {
        commit_spans(commit);
        status = outcome(commit, err);
    } else {
        sem_init(&commit->start, 0, 0);
        const int code = pthread_create(&commit->thread, NULL, work, commit);
        if (code == 0) {
            *out = commit;
            return PS_OK;
        }
        status =
            ps_fail(err, PS_NO_MEMORY, "cannot start a thread to take RAM (%s)", strerror(code));
    }
    free(commit);
    return status;
}

void ps_commit_start(ps_commit *commit)
{
    if (!commit || commit->has_started)
        return;
    commit->has_started = true;
    sem_post(&commit->start);
}

ps_status ps_commit_wait(ps_commit *commit, const ps_monitor *monitor, ps_error *err)
{
    if (!commit)
        return PS_OK;
    for (size_t done = commit->done_bytes; done < commit->total_bytes && !commit->failure;) {
        usleep(2000);
        done = commit->done_bytes;
        PS_TRY(ps_monitor_progress(
            monitor, (ps_progress){"taking RAM", done, commit->total_bytes, true}, err));
    }
    return outcome(commit, err);
}

void ps_commit_destroy(ps_commit *commit)
{
    if (!commit)
        return;
    commit->must_stop = true;
    ps_commit_start(commit);
    pthread_join(commit->thread, NULL);
    sem_destroy(&commit->start);
    free(commit);
}
