#include "tools/probe/entry.h"

#include <stddef.h>

#include "base/json.h"

/* Beyond any machine, yet narrow enough that every prediction is finite. */
static const double least_figure = 1e-12, most_figure = 1e18;

static const char *const processor_keys[PS_EXECUTORS] = {[PS_GPU] = "gpu", [PS_CPU] = "cpu"};

/* A struct of doubles as JSON members. A list of them ends with an empty one. */
typedef struct {
    const char *key;
    size_t offset;
} field;

/* clang-format off */
#define FIELD(type, name) {#name, offsetof(type, name)}
static const field type_fields[] = {
    FIELD(ps_type_rates, memory_rate), {"product_rate", offsetof(ps_type_rates, matmul_rate)}, {0}};
static const field kernel_fields[] = {
    FIELD(ps_kernel_rates, attention_rate), FIELD(ps_kernel_rates, unit_seconds), {0}};
static const field link_fields[] = {
    FIELD(ps_link_rates, link_rate), FIELD(ps_link_rates, staging_rate),
    FIELD(ps_link_rates, shared_rate), FIELD(ps_link_rates, handover_seconds), {0}};
static const field disk_fields[] = {FIELD(ps_figures, disk_rate), {0}};
/* clang-format on */

/* Both of these consume `object`, and yield NULL if memory ran out. */
static json_t *with_fields(json_t *object, const field *fields, const void *from)
{
    for (const field *f = fields; f->key; f++)
        object = ps_json_with(object, f->key,
                              json_real(*(const double *)((const char *)from + f->offset)));
    return object;
}

static json_t *with_kernels(json_t *object, const ps_kernel_rates *rates)
{
    json_t *types = json_object();
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++)
        if (rates->types[type].memory_rate > 0)
            types = ps_json_with(types, ps_quant_find(type)->name,
                                 with_fields(json_object(), type_fields, &rates->types[type]));
    return ps_json_with(with_fields(object, kernel_fields, rates), "types", types);
}

json_t *ps_entry_of_machine(const ps_machine_key *key, const ps_figures *figures)
{
    json_t *cpu = json_pack("{ss ss}", "name", key->cpu_name, "model", key->cpu_model);
    json_t *entry = json_pack("{sb so sn}", "simulated", figures->is_simulated, "cpu",
                              with_kernels(cpu, &figures->processors[PS_CPU]), "gpu");
    if (!key->gpu_name)
        return entry;
    json_t *gpu = json_pack("{ss ss}", "name", key->gpu_name, "bus_id", key->bus_id);
    return ps_json_with(
        entry, "gpu",
        with_kernels(with_fields(gpu, link_fields, &figures->link), &figures->processors[PS_GPU]));
}

json_t *ps_entry_of_disk(const ps_disk_key *key, const ps_figures *figures)
{
    return with_fields(json_pack("{sb ss ss}", "simulated", figures->is_simulated, "mount",
                                 key->mount, "id", key->id),
                       disk_fields, figures);
}

/* The readers give 0 for what is left out, and false for what makes no sense. */
static bool read_fields(void *to, const field *fields, const json_t *object)
{
    for (const field *f = fields; f->key; f++) {
        const json_t *value = json_object_get(object, f->key);
        const double number = json_number_value(value);
        if ((value && !json_is_number(value)) ||
            (number != 0 && (number < least_figure || number > most_figure)))
            return false;
        *(double *)((char *)to + f->offset) = number;
    }
    return !object || json_is_object(object) || json_is_null(object);
}

static bool read_kernels(ps_kernel_rates *rates, const json_t *object)
{
    const json_t *types = json_object_get(object, "types");
    for (uint32_t type = 0; type < PS_TYPE_LIMIT; type++) {
        const ps_quant *quant = ps_quant_find(type);
        ps_type_rates *each = &rates->types[type];
        if (quant && (!read_fields(each, type_fields, json_object_get(types, quant->name)) ||
                      (each->memory_rate > 0) != (each->matmul_rate > 0)))
            return false;
    }
    return read_fields(rates, kernel_fields, object) && (!types || json_is_object(types));
}

bool ps_entry_read(ps_figures *figures, const json_t *entry)
{
    *figures = (ps_figures){.is_simulated = json_is_true(json_object_get(entry, "simulated"))};
    for (ps_executor_id id = 0; id < PS_EXECUTORS; id++)
        if (!read_kernels(&figures->processors[id], json_object_get(entry, processor_keys[id])))
            return false;
    return json_is_object(entry) && read_fields(figures, disk_fields, entry) &&
           read_fields(&figures->link, link_fields, json_object_get(entry, "gpu"));
}
