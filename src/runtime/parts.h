/* Where the CUDA module and penstock-check are. The program, the shared library and the emulated
 * program each link parts.c with their own values. */
#pragma once

#include <stdbool.h>

typedef struct {
    /* Paths to try from the folder of the file that holds this struct, with colons between. */
    const char *cuda_module, *checker;
    bool is_simulated; /* that module is the emulator */
} ps_parts;

extern const ps_parts ps_linked_parts;
