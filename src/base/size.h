/* Byte counts: arithmetic, and their spelling for people. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define PS_MAX(a, b) ((a) > (b) ? (a) : (b))

#define PS_KIB ((size_t)1 << 10)
#define PS_MIB ((size_t)1 << 20)
#define PS_GIB ((size_t)1 << 30)

static inline uint64_t ps_div_up(uint64_t n, uint64_t step)
{
    return (n + step - 1) / step;
}

static inline uint64_t ps_round_up(uint64_t n, uint64_t step)
{
    return ps_div_up(n, step) * step;
}

/* "4096", "512M", "1.5G" and "10GiB" count in powers of 1024; "10GB" in powers of 1000. */
bool ps_size_parse(const char *text, uint64_t *bytes);

typedef struct {
    char text[24];
} ps_size_text;

/* Such as "1.50 GiB". Use as printf("%s", ps_size_format(n).text). */
ps_size_text ps_size_format(uint64_t bytes);

/* The shortest flag value, such as "212M", that ps_size_parse reads as `bytes` or just above. */
ps_size_text ps_size_format_flag(uint64_t bytes);
