/* A stream into memory that reports running out of it. open_memstream's drops the bytes, and then
 * closes without an error. */
#pragma once

#include <stdio.h>

/* NULL without memory. After fflush or fclose, *text holds *length bytes and a NUL; the caller
 * frees it, whatever happened. If any byte was lost, fclose fails. */
FILE *ps_memstream_open(char **text, size_t *length);
