#include "base/write.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/memstream.h"
#include "base/save.h"

ps_status ps_write_file(const char *path, const void *bytes, size_t length, ps_error *err)
{
    if (!ps_save_file(path, NULL, bytes, length))
        return ps_fail(err, PS_IO, "cannot write %s: %s", path, strerror(errno));
    return PS_OK;
}

static ps_status replace_file(void *path, const char *text, size_t length, ps_error *err)
{
    return ps_write_file(path, text, length, err);
}

ps_writer ps_file_writer(const char *path)
{
    return (ps_writer){replace_file, (void *)path};
}

ps_status ps_write_text(ps_writer to, void (*print)(FILE *out, const void *what), const void *what,
                        ps_error *err)
{
    char *text;
    size_t length;
    FILE *out = ps_memstream_open(&text, &length);
    if (out)
        print(out, what);
    const ps_status status = out && fclose(out) == 0 ? to.write(to.context, text, length, err)
                                                     : ps_fail_memory(err, "the results");
    free(text);
    return status;
}

ps_status ps_write_json(ps_writer to, json_t *value, size_t flags, ps_error *err)
{
    char *text = json_dumps(value, flags | JSON_REAL_PRECISION(9));
    json_decref(value);
    if (!text)
        return ps_fail_memory(err, "the results");
    const size_t length = strlen(text) + 1;
    text[length - 1] = '\n';
    const ps_status status = to.write(to.context, text, length, err);
    free(text);
    return status;
}
