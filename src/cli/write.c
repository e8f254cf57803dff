#include "cli/write.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/save.h"

ps_status ps_write_json(ps_console *console, const char *path, json_t *value, size_t flags,
                        ps_error *err)
{
    char *text = json_dumps(value, flags | JSON_REAL_PRECISION(9));
    json_decref(value);
    if (!text)
        return ps_fail_memory(err, "the results");
    const size_t length = strlen(text) + 1;
    text[length - 1] = '\n';
    const ps_status status = path ? ps_write_file(path, text, length, err)
                                  : ps_console_write(console, text, length, err);
    free(text);
    return status;
}

ps_status ps_write_file(const char *path, const void *bytes, size_t length, ps_error *err)
{
    if (!ps_save_file(path, NULL, bytes, length))
        return ps_fail(err, PS_IO, "cannot write %s: %s", path, strerror(errno));
    return PS_OK;
}
