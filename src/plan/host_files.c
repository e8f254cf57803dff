#include "plan/host_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"

static void read_lines(int fd, ps_host_line_fn *visit, void *context)
{
    char text[8 * PS_KIB + 1];
    size_t n_held = 0;
    bool is_too_long = false;
    for (ssize_t n; (n = read(fd, text + n_held, sizeof text - 1 - n_held)) > 0;) {
        n_held += (size_t)n;
        char *line = text;
        for (char *end; (end = memchr(line, '\n', n_held)); line = end + 1) {
            *end = '\0';
            if (!is_too_long && !visit(context, line))
                return;
            is_too_long = false;
            n_held -= (size_t)(end + 1 - line);
        }
        memmove(text, line, n_held);
        if (n_held == sizeof text - 1) {
            is_too_long = true;
            n_held = 0;
        }
    }
    text[n_held] = '\0';
    if (n_held && !is_too_long)
        visit(context, text);
}

void ps_host_file_lines(const char *folder, const char *name, ps_host_line_fn *visit, void *context)
{
    char path[PATH_MAX];
    if (!name || snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return;
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    read_lines(fd, visit, context);
    close(fd);
}

typedef struct {
    const char *key;
    uint64_t *numbers;
    int count;
} search;

static bool take_numbers(void *context, char *line)
{
    search *s = context;
    if (strncmp(line, s->key, strlen(s->key)) != 0)
        return true;
    for (char *next = line + strlen(s->key), *end; s->count < 2 && !strchr(next, '-'); next = end) {
        const uint64_t number = strtoull(next, &end, 10);
        if (end == next)
            break;
        s->numbers[s->count++] = number;
    }
    return false;
}

int ps_host_file_numbers(uint64_t numbers[2], const char *folder, const char *name, const char *key)
{
    numbers[0] = numbers[1] = 0;
    search s = {key, numbers, 0};
    ps_host_file_lines(folder, name, take_numbers, &s);
    return s.count;
}

uint64_t ps_host_file_number(const char *folder, const char *name, const char *key)
{
    uint64_t numbers[2];
    ps_host_file_numbers(numbers, folder, name, key);
    return numbers[0];
}
