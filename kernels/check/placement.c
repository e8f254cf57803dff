#include "kernels/check/placement.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/size.h"
#include "kernels/check/require.h"

enum { ALIGNMENT = 256, GUARD_BYTES = ALIGNMENT };

_Static_assert(offsetof(placement, parts) - offsetof(placement, op) ==
                   offsetof(trial, parts) - offsetof(trial, op),
               "a buffer's field must mean the same in both");

static void add_allocation(placement *p, size_t skew, size_t data_bytes, bool is_written)
{
    allocation *a = &p->allocations[p->n_allocations++];
    a->lead = GUARD_BYTES + skew;
    a->data_bytes = data_bytes;
    a->bytes = a->lead + data_bytes + (is_written ? GUARD_BYTES : 0);
    require_ok(p->device->api->memory_alloc(p->device, (void **)&a->memory, a->bytes, &err));
    require((uintptr_t)a->memory % ALIGNMENT == 0, "an allocation is misaligned");
    p->staging_bytes += ps_round_up(a->bytes, ALIGNMENT);
}

static void create_staging(placement *p)
{
    p->staging_bytes = ps_round_up(p->staging_bytes, (size_t)sysconf(_SC_PAGESIZE));
    uint8_t *next =
        mmap(NULL, p->staging_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (next == MAP_FAILED)
        give_up(PS_NO_MEMORY, "out of memory for %zu bytes", p->staging_bytes);
    p->staging = memset(next, p->poison, p->staging_bytes);
    require_ok(p->device->api->pin(p->device, p->staging, p->staging_bytes, &err));
    p->is_pinned = true;
    for (size_t i = 0; i < p->n_allocations; i++) {
        p->allocations[i].mirror = next;
        next += ps_round_up(p->allocations[i].bytes, ALIGNMENT);
    }
}

/* Between the device and the mirrors. Waits for all the queue's work. */
static void copy(placement *p, ps_copy_kind kind, const allocation *first, size_t count)
{
    const ps_device_api *api = p->device->api;
    for (const allocation *a = first; a < first + count; a++)
        require_ok(kind == PS_UPLOAD
                       ? api->copy(p->queue, kind, a->memory, a->mirror, a->bytes, &err)
                       : api->copy(p->queue, kind, a->mirror, a->memory, a->bytes, &err));
    require_ok(api->record(p->queue, p->done, &err));
    require_ok(api->event_sync(p->done, &err));
}

static ps_op_limits widen(ps_op_limits limits)
{
    limits.n_rows += 37;
    limits.n_in += 512;
    limits.n_out += 300;
    limits.n_slots += 1000;
    return limits;
}

void placement_create(placement *p, ps_device *device, const trial *t, bool awkward)
{
    const ps_device_api *api = device->api;
    const ps_op_limits limits = awkward ? widen(t->limits) : t->limits;
    /* As floats, these are NaN and 3e38. */
    *p = (placement){.device = device, .op = t->op, .poison = awkward ? 0x7F : 0xFF};
    memcpy(p->parts, t->parts, sizeof p->parts);

    for (size_t i = 0; i < t->n_buffers; i++) {
        const buffer *b = &t->buffers[i];
        add_allocation(p, awkward ? b->skew : 0, b->bytes, b->role != INPUT);
    }
    add_allocation(p, 0, api->workspace_bytes(device, &limits), true);
    create_staging(p);

    for (size_t i = 0; i < t->n_buffers; i++) {
        const buffer *b = &t->buffers[i];
        const allocation *a = &p->allocations[i];
        const void *address = a->memory + a->lead;
        memcpy(a->mirror + a->lead, b->data, b->bytes);
        memcpy((char *)&p->op + b->field, &address, sizeof address);
        if (b->alias)
            memcpy((char *)&p->op + b->alias, &address, sizeof address);
    }
    if (p->op.kind == PS_OP_GROUPED)
        link_parts(&p->op.grouped, p->parts);

    const allocation *workspace = &p->allocations[t->n_buffers];
    require_ok(
        api->queue_create(device, &p->queue, &limits, workspace->memory + workspace->lead, &err));
    require_ok(api->event_create(device, &p->done, false, &err));
    copy(p, PS_UPLOAD, p->allocations, p->n_allocations);
}

static bool is_poison(const placement *p, const uint8_t *from, const uint8_t *to)
{
    while (from < to && *from == p->poison)
        from++;
    return from == to;
}

static void run(placement *p, const ps_op *op, const char *label)
{
    ps_error err;
    const ps_status status = p->device->api->run(p->queue, op, &err);
    if (status != PS_OK)
        give_up(status, "%s: %s", label, err.message);
}

static void collect(placement *p, const void **results, const char *label)
{
    memset(p->parts, p->poison, sizeof p->parts); /* the device must be done with them */
    copy(p, PS_DOWNLOAD, p->allocations, p->n_allocations);
    for (size_t i = 0; i < p->n_allocations; i++) {
        const allocation *a = &p->allocations[i];
        const uint8_t *data = a->mirror + a->lead;
        require(is_poison(p, a->mirror, data) &&
                    is_poison(p, data + a->data_bytes, a->mirror + a->bytes),
                "%s: wrote outside buffer %zu of %zu (the last is the workspace)", label, i + 1,
                p->n_allocations);
        if (i + 1 < p->n_allocations)
            results[i] = data;
    }
}

void placement_run(placement *p, const trial *t, const void **results, const char *label)
{
    for (uint32_t i = 0; i <= t->n_sequels; i++) {
        if (i)
            t->advance(&p->op);
        run(p, &p->op, label);
    }
    collect(p, results, label);
}

void placement_run_apart(placement *p, const void **results, const char *label)
{
    for (uint32_t i = 0; i < p->op.grouped.n_parts; i++)
        run(p, &(ps_op){PS_OP_MATMUL, .matmul = p->parts[i]}, label);
    collect(p, results, label);
}

const void *placement_read(placement *p, size_t i)
{
    const allocation *a = &p->allocations[i];
    copy(p, PS_DOWNLOAD, a, 1);
    return a->mirror + a->lead;
}

void placement_rewrite(placement *p, size_t i, const void *data)
{
    const allocation *a = &p->allocations[i];
    memcpy(a->mirror + a->lead, data, a->data_bytes);
    copy(p, PS_UPLOAD, a, 1);
}

void placement_copy(placement *p, size_t i, uint8_t **out)
{
    allocation other = p->allocations[i];
    require_ok(p->device->api->memory_alloc(p->device, (void **)out, other.bytes, &err));
    other.memory = *out;
    copy(p, PS_UPLOAD, &other, 1);
}

void placement_destroy(placement *p)
{
    if (!p->device)
        return;
    const ps_device_api *api = p->device->api;
    api->queue_destroy(p->queue);
    api->event_destroy(p->done);
    for (size_t i = 0; i < p->n_allocations; i++)
        api->memory_free(p->device, p->allocations[i].memory);
    if (p->is_pinned)
        api->unpin(p->device, p->staging);
    if (p->staging)
        munmap(p->staging, p->staging_bytes);
    *p = (placement){0};
}
