#include "prefetch/stream/disk_stage.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/size.h"
#include "prefetch/reader.h"
#include "prefetch/staging.h"

/* The filling of one slot. */
typedef struct {
    ps_slot *slot;
    uint32_t n_pending; /* reads, and one more while they are being issued */
    const char *label;  /* set in a transfer's last job, which closes its span in the trace */
    double began;
    uint8_t *home_to_fill; /* where the slot's first bytes are to be copied, or NULL */
    size_t home_bytes;
} job;

struct ps_disk_stage {
    ps_stage_thread thread;
    ps_file *files;
    ps_trace *trace;
    ps_reader *reader;
    ps_staging staging;
    size_t chunk_bytes;
    job jobs[]; /* by slot */
};

static void count_down(ps_disk_stage *stage, job *done)
{
    if (--done->n_pending)
        return;
    if (done->home_to_fill)
        ps_staging_copy(&stage->staging, done->home_to_fill, done->slot->memory, done->home_bytes);
    if (done->label)
        ps_trace_add(stage->trace, PS_TRACK_DISK, done->label, done->began, ps_clock_seconds());
    ps_ring_publish(stage->thread.ring, done->slot);
}

static ps_status reap_one(ps_disk_stage *stage, ps_error *err)
{
    void *tag;
    PS_TRY(ps_reader_reap(stage->reader, &tag, err));
    count_down(stage, tag);
    return PS_OK;
}

/* With reads in flight the thread must not sleep on anything else: they are what is waited for. */
static bool may_sleep(const ps_disk_stage *stage)
{
    return ps_reader_in_flight(stage->reader) == 0;
}

static ps_status next_transfer(ps_disk_stage *stage, ps_transfer *transfer, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_stage_pop(&stage->thread, may_sleep(stage), transfer, err));
        if (transfer->image)
            return PS_OK;
        PS_TRY(reap_one(stage, err));
    }
}

static ps_status next_slot(ps_disk_stage *stage, uint32_t lane, ps_slot **slot, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_ring_claim(stage->thread.ring, lane, may_sleep(stage), slot, err));
        if (*slot)
            return PS_OK;
        PS_TRY(reap_one(stage, err));
    }
}

/* `to` is where the part's first byte belongs; the read starts at the page boundary below. */
static ps_status read_part(ps_disk_stage *stage, job *current, const ps_extent *part, uint8_t *to,
                           ps_error *err)
{
    const size_t lead = part->offset % PS_PAGE_BYTES;
    const size_t bytes = lead + part->bytes;
    for (size_t done = 0; done < bytes; done += PS_READ_BYTES) {
        if (ps_reader_in_flight(stage->reader) == PS_READ_DEPTH)
            PS_TRY(reap_one(stage, err));
        const ps_read read = {
            .file = &stage->files[part->file],
            .offset = part->offset - lead + done,
            .to = to - lead + done,
            .bytes = PS_MIN(bytes - done, PS_READ_BYTES),
            .tag = current,
        };
        PS_TRY(ps_reader_submit(stage->reader, &read, err));
        current->n_pending++;
    }
    current->slot->traffic.disk_bytes += part->bytes;
    return PS_OK;
}

/* Brings [begin, end) of the transfer's image into the job's slot, or into its home. */
static ps_status fill(ps_disk_stage *stage, job *current, const ps_transfer *transfer, size_t begin,
                      size_t end, ps_error *err)
{
    uint8_t *memory = transfer->to_host && transfer->to ? transfer->to : current->slot->memory;
    for (uint32_t i = 0; i < transfer->image->n_extents; i++) {
        ps_extent part;
        if (!ps_extent_clip(&transfer->image->extents[i], begin, end, &part))
            continue;
        if (transfer->from)
            ps_staging_copy(&stage->staging, memory + (part.at - begin), transfer->from + part.at,
                            part.bytes);
        else
            PS_TRY(read_part(stage, current, &part, memory + (part.at - begin), err));
    }
    return PS_OK;
}

static ps_status serve(void *context, ps_error *err)
{
    ps_disk_stage *stage = context;
    for (;;) {
        ps_transfer transfer;
        PS_TRY(next_transfer(stage, &transfer, err));
        const size_t span = transfer.image->span;
        const size_t step = transfer.to_host ? span : stage->chunk_bytes;
        double began = 0;
        for (size_t at = 0; at < span; at += step) {
            ps_slot *slot;
            PS_TRY(next_slot(stage, transfer.lane, &slot, err));
            if (at == 0)
                began = ps_clock_seconds();
            const bool closes_span = !transfer.from && at + step >= span;
            job *current = &stage->jobs[slot->index];
            *current = (job){slot,
                             1,
                             closes_span ? transfer.label : NULL,
                             began,
                             transfer.home_to_fill ? transfer.home_to_fill + at : NULL,
                             PS_MIN(step, span - at)};
            PS_TRY(fill(stage, current, &transfer, at, at + step, err));
            count_down(stage, current);
        }
    }
}

ps_status ps_disk_stage_create(ps_disk_stage **out, const ps_stage_config *config, ps_file *files,
                               ps_trace *trace, const ps_monitor *monitor, ps_error *err)
{
    *out = NULL;
    ps_disk_stage *stage =
        calloc(1, sizeof *stage + ps_ring_shape_slots(&config->shape) * sizeof(job));
    if (!stage)
        return ps_fail_memory(err, "the disk reader");
    stage->files = files;
    stage->trace = trace;
    stage->chunk_bytes = config->shape.lanes[0].slot_bytes;

    ps_status status = ps_reader_create(&stage->reader, PS_READ_DEPTH, err);
    if (status == PS_OK)
        status = ps_stage_start(&stage->thread, config, serve, stage, err);
    if (status != PS_OK) {
        ps_disk_stage_destroy(stage);
        return status;
    }
    if (ps_reader_uring_error(stage->reader))
        ps_monitor_notice(monitor,
                          "io_uring is not available (%s), so the disk gets one read at a time",
                          strerror(ps_reader_uring_error(stage->reader)));
    *out = stage;
    return PS_OK;
}

void ps_disk_stage_destroy(ps_disk_stage *stage)
{
    if (!stage)
        return;
    ps_stage_finish(&stage->thread);
    ps_reader_destroy(stage->reader);
    ps_staging_close(&stage->staging);
    free(stage);
}

ps_stage_thread *ps_disk_stage_thread(ps_disk_stage *stage)
{
    return &stage->thread;
}
