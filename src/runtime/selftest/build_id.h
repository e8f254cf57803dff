/* Tells one build of a module from another. */
#pragma once

typedef struct {
    char text[65];
} ps_build_id;

/* The linker's hash of the loaded object that holds `address`, in hex; empty if it has none. */
ps_build_id ps_build_id_at(const void *address);
