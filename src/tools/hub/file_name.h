/* What a GGUF file's name says: its quant, its place among shards, and whether it is a model. */
#pragma once

#include "tools/hub/listing.h"

typedef struct {
    char text[32];
} ps_hub_quant;

/* Such as "UD-Q4_K_XL", in capitals; empty if the path names none. */
ps_hub_quant ps_hub_quant_of(const char *path);

/* STEM-00002-of-00003.gguf, or STEM.gguf with a number and a count of 0. */
typedef struct {
    size_t stem_length;
    unsigned long number, count;
} ps_hub_shard;

ps_hub_shard ps_hub_shard_of(const char *gguf_path);

/* Sets is_model for each file. */
void ps_hub_find_models(ps_listing *listing);
