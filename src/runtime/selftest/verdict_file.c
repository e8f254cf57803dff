#include "runtime/selftest/verdict_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "base/save.h"
#include "base/size.h"
#include "base/store.h"

enum { MAX_FILE_BYTES = 64 << 10 };

/* The file repeats its key, so a clash of names costs only a second check. */
ps_status ps_verdict_path(char path[PATH_MAX], const ps_verdict_key *key, ps_error *err)
{
    const char *const parts[] = {key->card, key->bus_id, key->driver, key->build};
    ps_random hash = {PS_VERDICT_VERSION};
    for (size_t i = 0; i < PS_COUNT(parts); i++)
        for (const char *letter = parts[i]; *letter; letter++)
            hash.state = ps_random_next(&hash) + (uint8_t)*letter;
    char name[64];
    snprintf(name, sizeof name, "verdicts/%016" PRIx64 ".json", ps_random_next(&hash));
    const char *folder = getenv("PENSTOCK_VERDICTS");
    if (!folder || !*folder)
        return ps_store_path(path, name, err);
    if (snprintf(path, PATH_MAX, "%s%s", folder, strchr(name, '/')) >= PATH_MAX)
        return ps_fail(err, PS_IO, "PENSTOCK_VERDICTS is too long");
    return PS_OK;
}

static json_t *key_json(const ps_verdict_key *key)
{
    return json_pack("{ss ss ss ss}", "card", key->card, "bus_id", key->bus_id, "driver",
                     key->driver, "build", key->build);
}

static json_t *times_json(const ps_op_times *times)
{
    json_t *by_subject = json_object();
    for (uint32_t subject = 0; subject < PS_SUBJECTS; subject++) {
        json_t *list = json_array();
        double total = 0;
        for (uint32_t point = 0; point < PS_ROW_POINTS; point++) {
            json_array_append_new(list, json_real(times->seconds[subject][point]));
            total += times->seconds[subject][point];
        }
        if (total > 0)
            json_object_set(by_subject, ps_subject_name(subject), list);
        json_decref(list);
    }
    return json_pack("{sI sI so}", "bytes", (json_int_t)times->bytes, "weights",
                     (json_int_t)times->n_weights, "seconds", by_subject);
}

json_t *ps_verdict_json(const ps_verdict *verdict, const ps_verdict_key *key)
{
    json_t *paths = json_object(), *rows = json_array(), *times = json_object();
    for (uint32_t subject = 0; subject < PS_SUBJECTS; subject++) {
        const ps_path_finding *found = &verdict->findings[subject];
        json_object_set_new(paths, ps_subject_name(subject),
                            json_pack("{ss ss}", "finding", ps_finding_names[found->finding],
                                      "detail", found->detail));
    }
    for (uint32_t point = 0; point < PS_ROW_POINTS; point++)
        json_array_append_new(rows, json_integer(ps_point_rows(point)));
    for (ps_timed_op op = 0; op < PS_TIMED_OPS; op++)
        json_object_set_new(times, ps_timed_info_of(op)->name, times_json(&verdict->times[op]));
    return json_pack("{si so so so so}", "version", PS_VERDICT_VERSION, "gpu", key_json(key),
                     "paths", paths, "rows", rows, "times", times);
}

static bool read_finding(ps_path_finding *found, const json_t *entry)
{
    const char *name = json_string_value(json_object_get(entry, "finding"));
    const char *detail = json_string_value(json_object_get(entry, "detail"));
    if (!name || !detail)
        return false;
    while (found->finding < PS_FINDINGS && strcmp(name, ps_finding_names[found->finding]) != 0)
        found->finding++;
    snprintf(found->detail, sizeof found->detail, "%s", detail);
    ps_text_defuse(found->detail);
    return found->finding < PS_FINDINGS;
}

static bool read_amount(double *amount, const json_t *value)
{
    *amount = json_number_value(value);
    return json_is_number(value) && *amount >= 0 && *amount < 1e15;
}

static bool read_times(ps_op_times *times, const json_t *entry)
{
    const json_t *by_subject = json_object_get(entry, "seconds");
    bool is_sound = read_amount(&times->bytes, json_object_get(entry, "bytes")) &&
                    read_amount(&times->n_weights, json_object_get(entry, "weights")) &&
                    json_is_object(by_subject);
    for (uint32_t subject = 0; subject < PS_SUBJECTS; subject++) {
        const json_t *list = json_object_get(by_subject, ps_subject_name(subject));
        for (uint32_t point = 0; list && point < PS_ROW_POINTS; point++)
            is_sound &= read_amount(&times->seconds[subject][point], json_array_get(list, point));
    }
    return is_sound;
}

static json_t *read_file(const char *path)
{
    char text[MAX_FILE_BYTES];
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    const ssize_t length = read(fd, text, sizeof text);
    close(fd);
    return length > 0 ? json_loadb(text, (size_t)length, 0, NULL) : NULL;
}

bool ps_verdict_load(ps_verdict *verdict, const char *path, const ps_verdict_key *key)
{
    *verdict = (ps_verdict){0};
    json_t *root = read_file(path), *wanted = key_json(key);
    bool is_sound = json_integer_value(json_object_get(root, "version")) == PS_VERDICT_VERSION &&
                    json_equal(json_object_get(root, "gpu"), wanted);
    const json_t *paths = json_object_get(root, "paths"), *times = json_object_get(root, "times");
    for (uint32_t i = 0; is_sound && i < PS_SUBJECTS; i++)
        is_sound = read_finding(&verdict->findings[i], json_object_get(paths, ps_subject_name(i)));
    for (ps_timed_op op = 0; is_sound && op < PS_TIMED_OPS; op++)
        is_sound =
            read_times(&verdict->times[op], json_object_get(times, ps_timed_info_of(op)->name));
    json_decref(wanted);
    json_decref(root);
    return is_sound;
}

bool ps_verdict_store(const ps_verdict *verdict, const char *path, const ps_verdict_key *key)
{
    char text[MAX_FILE_BYTES];
    json_t *root = ps_verdict_json(verdict, key);
    const size_t length = json_dumpb(root, text, sizeof text - 1, JSON_REAL_PRECISION(6));
    json_decref(root);
    errno = ENOMEM;
    if (!length || length >= sizeof text)
        return false;
    text[length] = '\n';
    return ps_save_file(path, NULL, text, length + 1);
}
