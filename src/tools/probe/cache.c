#include "tools/probe/cache.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "base/outfile.h"
#include "base/size.h"
#include "base/write.h"
#include "tools/probe/entry.h"

enum { MAX_ENTRIES = 32, MAX_FILE_MIB = 1 };

static bool is_sound(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!ps_entry_read(&(ps_figures){0}, json_array_get(list, i)))
            return false;
    return !list || json_is_array(list);
}

/* *out is NULL if there is no file, and after a failure: PS_UNSUPPORTED for a newer version. */
static ps_status load(json_t **out, const char *path, ps_error *err)
{
    *out = NULL;
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENOENT ? PS_OK
                               : ps_fail(err, PS_IO, "cannot read %s (%s)", path, strerror(errno));
    const bool is_readable = S_ISREG(info.st_mode) && (size_t)info.st_size <= MAX_FILE_MIB * PS_MIB;
    json_t *root = is_readable ? json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
    const double version = json_number_value(json_object_get(root, "version"));
    if (version == PS_PROBE_CACHE_VERSION && is_sound(json_object_get(root, "machines")) &&
        is_sound(json_object_get(root, "disks"))) {
        *out = root;
        return PS_OK;
    }
    json_decref(root);
    return version > PS_PROBE_CACHE_VERSION
               ? ps_fail(err, PS_UNSUPPORTED, "%s is from a newer penstock", path)
               : ps_fail(err, PS_BAD_INPUT, "%s is damaged or unreadable", path);
}

/* A key that is left out matches anything, which makes a file easy to write by hand. */
static bool says(const json_t *object, const char *key, const char *wanted)
{
    const json_t *value = json_object_get(object, key);
    return json_is_object(object) && (!value || ps_json_is(value, wanted));
}

static void find_machine(ps_figures *figures, const json_t *list, const ps_machine_key *key)
{
    /* Oldest first, so that the latest stays. */
    for (size_t i = json_array_size(list); i-- > 0;) {
        const json_t *entry = json_array_get(list, i);
        const json_t *cpu = json_object_get(entry, "cpu"), *gpu = json_object_get(entry, "gpu");
        const bool is_same_cpu =
            says(cpu, "name", key->cpu_name) && says(cpu, "model", key->cpu_model);
        const bool is_same_gpu =
            key->gpu_name && says(gpu, "name", key->gpu_name) && says(gpu, "bus_id", key->bus_id);
        ps_figures found;
        ps_entry_read(&found, entry);
        if (is_same_cpu && (is_same_gpu || !found.is_simulated))
            figures->processors[PS_CPU] = found.processors[PS_CPU];
        if (!is_same_gpu)
            continue;
        found.link.shared_rate = is_same_cpu ? found.link.shared_rate : figures->link.shared_rate;
        figures->link = found.link;
        figures->processors[PS_GPU] = found.processors[PS_GPU];
        figures->is_simulated = found.is_simulated;
    }
}

void ps_probe_cache_find(ps_figures *figures, const char *path, const ps_machine_key *machine,
                         const ps_disk_key *disk, const ps_monitor *monitor)
{
    *figures = (ps_figures){0};
    json_t *root;
    ps_error err;
    const ps_status status = load(&root, path, &err);
    if (status != PS_OK)
        ps_monitor_notice(monitor, "%s, so it is ignored; %s'penstock probe' makes it anew",
                          err.message, status == PS_UNSUPPORTED ? "once it is deleted, " : "");
    find_machine(figures, json_object_get(root, "machines"), machine);
    const json_t *disks = json_object_get(root, "disks");
    for (size_t i = json_array_size(disks); i-- > 0;) {
        const json_t *entry = json_array_get(disks, i);
        ps_figures found;
        ps_entry_read(&found, entry);
        if ((!disk || (says(entry, "mount", disk->mount) && says(entry, "id", disk->id))) &&
            (!found.is_simulated || figures->is_simulated))
            figures->disk_rate = found.disk_rate;
    }
    json_decref(root);
}

/* Whether two entries, of either list, are of the same things. */
static bool is_same_subject(const json_t *a, const json_t *b)
{
    static const char *const keys[][2] = {{"simulated"},    {"mount"},        {"id"},
                                          {"cpu", "name"},  {"cpu", "model"}, {"gpu", "name"},
                                          {"gpu", "bus_id"}};
    for (size_t i = 0; i < PS_COUNT(keys); i++) {
        const json_t *x = json_object_get(a, keys[i][0]), *y = json_object_get(b, keys[i][0]);
        x = keys[i][1] ? json_object_get(x, keys[i][1]) : x;
        y = keys[i][1] ? json_object_get(y, keys[i][1]) : y;
        if (x != y && !json_equal(x, y))
            return false;
    }
    return true;
}

/* Consumes `list`, of the new entry if there is one, and adds the old ones that it does not
 * replace. */
static json_t *with_older(json_t *list, const json_t *older)
{
    const json_t *latest = json_array_get(list, 0);
    for (size_t i = 0; list && i < json_array_size(older) && json_array_size(list) < MAX_ENTRIES;
         i++)
        if (!latest || !is_same_subject(json_array_get(older, i), latest))
            list = ps_json_append(list, json_incref(json_array_get(older, i)));
    return list;
}

static ps_status commit(void *output, const char *text, size_t length, ps_error *err)
{
    ps_outfile_write(output, text, length);
    return ps_outfile_commit(output, err);
}

ps_status ps_probe_cache_store(const char *path, const ps_machine_key *machine,
                               const ps_disk_key *disk, const ps_figures *figures, bool *is_stored,
                               const ps_monitor *monitor, ps_error *err)
{
    /* The old file is read under the new one's lock, so two probes both leave their figures. */
    ps_outfile output;
    json_t *old = NULL;
    ps_status status = ps_outfile_open(&output, path, NULL, err);
    const ps_status loaded = status == PS_OK ? load(&old, path, err) : PS_OK;
    if (status == PS_USAGE)
        status =
            ps_fail(err, PS_IO,
                    "%s is not a file; remove it, or set PENSTOCK_CACHE to another folder", path);
    if (loaded != PS_OK)
        ps_monitor_notice(monitor, "%s, so %s", err->message,
                          loaded == PS_UNSUPPORTED
                              ? "these figures are not kept; delete it to keep them"
                              : "it is replaced");
    *is_stored = status == PS_OK && loaded != PS_UNSUPPORTED;
    if (*is_stored) {
        json_t *machines = json_pack("[o]", ps_entry_of_machine(machine, figures));
        json_t *disks = disk ? json_pack("[o]", ps_entry_of_disk(disk, figures)) : json_array();
        json_t *root = json_pack("{si so so}", "version", PS_PROBE_CACHE_VERSION, "machines",
                                 with_older(machines, json_object_get(old, "machines")), "disks",
                                 with_older(disks, json_object_get(old, "disks")));
        status = ps_write_json((ps_writer){commit, &output}, root, JSON_INDENT(2), err);
        *is_stored = status == PS_OK;
    }
    json_decref(old);
    ps_outfile_close(&output);
    return status;
}
