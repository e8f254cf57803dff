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
    const char *label;  /* set in a request's last job, which closes its span in the trace */
    double began;
    uint8_t *stopover; /* where the slot's first bytes are to be copied, or NULL */
    size_t stopover_bytes;
} job;

struct ps_disk_stage {
    ps_hop hop;
    ps_file *files;
    ps_trace *trace;
    ps_reader *reader;
    ps_staging staging;
    size_t chunk_bytes;
    job jobs[]; /* by slot */
};

static void count_down(ps_disk_stage *disk_stage, job *done)
{
    if (--done->n_pending)
        return;
    if (done->stopover)
        ps_staging_copy(&disk_stage->staging, done->stopover, done->slot->memory,
                        done->stopover_bytes);
    if (done->label)
        ps_trace_add(disk_stage->trace, PS_TRACK_DISK, done->label, done->began,
                     ps_clock_seconds());
    ps_ring_publish(disk_stage->hop.ring, done->slot);
}

static ps_status reap_one(ps_disk_stage *disk_stage, ps_error *err)
{
    void *tag;
    PS_TRY(ps_reader_reap(disk_stage->reader, &tag, err));
    count_down(disk_stage, tag);
    return PS_OK;
}

/* With reads in flight the thread must not sleep on anything else: they are what is waited for. */
static bool may_sleep(const ps_disk_stage *disk_stage)
{
    return ps_reader_in_flight(disk_stage->reader) == 0;
}

static ps_status next_request(ps_disk_stage *disk_stage, ps_request *request, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_hop_pop(&disk_stage->hop, may_sleep(disk_stage), request, err));
        if (request->image)
            return PS_OK;
        PS_TRY(reap_one(disk_stage, err));
    }
}

static ps_status next_slot(ps_disk_stage *disk_stage, uint32_t lane, ps_slot **slot, ps_error *err)
{
    for (;;) {
        PS_TRY(ps_ring_claim(disk_stage->hop.ring, lane, may_sleep(disk_stage), slot, err));
        if (*slot)
            return PS_OK;
        PS_TRY(reap_one(disk_stage, err));
    }
}

/* `to` is where the part's first byte belongs; the read starts at the page boundary below. */
static ps_status read_part(ps_disk_stage *disk_stage, job *current, const ps_extent *part,
                           uint8_t *to, ps_error *err)
{
    const size_t lead = part->offset % PS_PAGE_BYTES;
    const size_t bytes = lead + part->bytes;
    for (size_t done = 0; done < bytes; done += PS_READ_BYTES) {
        if (ps_reader_in_flight(disk_stage->reader) == PS_READ_DEPTH)
            PS_TRY(reap_one(disk_stage, err));
        const ps_read read = {
            .file = &disk_stage->files[part->file],
            .offset = part->offset - lead + done,
            .to = to - lead + done,
            .bytes = PS_MIN(bytes - done, PS_READ_BYTES),
            .tag = current,
        };
        PS_TRY(ps_reader_submit(disk_stage->reader, &read, err));
        current->n_pending++;
    }
    current->slot->traffic.disk_bytes += part->bytes;
    return PS_OK;
}

/* Brings [begin, end) of the request's image into the job's slot, or into its home. */
static ps_status fill(ps_disk_stage *disk_stage, job *current, const ps_request *request,
                      size_t begin, size_t end, ps_error *err)
{
    uint8_t *memory = request->to_host && request->to ? request->to : current->slot->memory;
    for (uint32_t i = 0; i < request->image->n_extents; i++) {
        ps_extent part;
        if (!ps_extent_clip(&request->image->extents[i], begin, end, &part))
            continue;
        if (request->from)
            ps_staging_copy(&disk_stage->staging, memory + (part.at - begin),
                            request->from + part.at, part.bytes);
        else
            PS_TRY(read_part(disk_stage, current, &part, memory + (part.at - begin), err));
    }
    return PS_OK;
}

static ps_status serve(void *context, ps_error *err)
{
    ps_disk_stage *disk_stage = context;
    for (;;) {
        ps_request request;
        PS_TRY(next_request(disk_stage, &request, err));
        const size_t span = request.image->span;
        const size_t step = request.to_host ? span : disk_stage->chunk_bytes;
        double began = 0;
        for (size_t at = 0; at < span; at += step) {
            ps_slot *slot;
            PS_TRY(next_slot(disk_stage, request.lane, &slot, err));
            if (at == 0)
                began = ps_clock_seconds();
            const bool closes_span = !request.from && at + step >= span;
            job *current = &disk_stage->jobs[slot->index];
            *current = (job){slot,
                             1,
                             closes_span ? request.label : NULL,
                             began,
                             request.stopover ? request.stopover + at : NULL,
                             PS_MIN(step, span - at)};
            PS_TRY(fill(disk_stage, current, &request, at, at + step, err));
            count_down(disk_stage, current);
        }
    }
}

ps_status ps_disk_stage_create(ps_disk_stage **out, const ps_hop_config *config, ps_file *files,
                               ps_trace *trace, const ps_monitor *monitor, ps_error *err)
{
    *out = NULL;
    ps_disk_stage *disk_stage =
        calloc(1, sizeof *disk_stage + ps_ring_shape_slots(&config->shape) * sizeof(job));
    if (!disk_stage)
        return ps_fail_memory(err, "the disk reader");
    disk_stage->files = files;
    disk_stage->trace = trace;
    disk_stage->chunk_bytes = config->shape.lanes[0].slot_bytes;

    ps_status status = ps_reader_create(&disk_stage->reader, err);
    if (status == PS_OK)
        status = ps_hop_start(&disk_stage->hop, config, serve, disk_stage, err);
    if (status != PS_OK) {
        ps_disk_stage_destroy(disk_stage);
        return status;
    }
    if (ps_reader_uring_error(disk_stage->reader))
        ps_monitor_notice(monitor,
                          "io_uring is not available (%s), so the disk gets one read at a time",
                          strerror(ps_reader_uring_error(disk_stage->reader)));
    *out = disk_stage;
    return PS_OK;
}

void ps_disk_stage_destroy(ps_disk_stage *disk_stage)
{
    if (!disk_stage)
        return;
    ps_hop_finish(&disk_stage->hop);
    ps_reader_destroy(disk_stage->reader);
    ps_staging_close(&disk_stage->staging);
    free(disk_stage);
}

ps_hop *ps_disk_stage_hop(ps_disk_stage *disk_stage)
{
    return &disk_stage->hop;
}
