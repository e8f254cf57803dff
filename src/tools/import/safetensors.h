/* The tensors of a checkpoint, in one safetensors file or in the shards that an index names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

typedef struct {
    char *path;
    int fd;
} ps_safetensors_shard;

typedef struct {
    char *name;
    char dtype[16];
    size_t rank;
    uint64_t shape[3]; /* the first three dimensions; the row length comes last */
    const ps_safetensors_shard *shard;
    uint64_t offset, bytes; /* within the shard's file; aligned to nothing */
    bool claimed;           /* for the caller */
} ps_safetensor;

typedef struct {
    ps_safetensors_shard *shards;
    size_t n_shards;
    ps_safetensor *tensors; /* by name */
    size_t n_tensors;
} ps_safetensors;

/* Fills a zeroed structure, which must be closed even after a failure. */
ps_status ps_safetensors_open(ps_safetensors *set, const char *folder, ps_error *err);
/* For a checkpoint that is not on this machine: reserve a zeroed structure, add each shard from a
 * stream of at least its header, and sort. Such shards have no fd. */
ps_status ps_safetensors_reserve(ps_safetensors *set, size_t n_shards, ps_error *err);
ps_status ps_safetensors_add(ps_safetensors *set, FILE *stream, uint64_t file_bytes,
                             const char *path, ps_error *err);
ps_status ps_safetensors_sort(ps_safetensors *set, ps_error *err);
void ps_safetensors_close(ps_safetensors *set);

/* NULL if absent. */
ps_safetensor *ps_safetensors_find(const ps_safetensors *set, const char *name);
