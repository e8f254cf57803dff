/* The inside of an engine, for engine.c, pass.c and calibrate.c. */
#pragma once

#include "base/stopwatch.h"
#include "engine/blocks.h"
#include "engine/embed.h"
#include "engine/engine.h"

struct ps_engine {
    ps_engine_config config;
    ps_profile profile;

    ps_file *files;
    uint32_t n_files;
    uint8_t *memory[PS_DISK]; /* each tier's arena */
    size_t memory_bytes[PS_DISK];
    uint8_t *rings[PS_DISK];
    ps_exchange host;    /* for the CPU, the workbench's own */
    size_t pinned_bytes; /* from host.inputs on */
    ps_workbench bench;
    ps_event *began, *ended;
    ps_stopwatch *watch;

    ps_streamer *streamer;
    ps_embedder *embedder;
    ps_kv *kv;
    ps_pass_layout layout;
    bool has_asked_ahead; /* the next pass's layers have been requested */
    bool has_failed;
};

/* Fills engine->profile. Call it once the homes are filled, and before any pass. */
ps_status ps_engine_calibrate(ps_engine *engine, ps_error *err);

/* Waits for the queue, and gives the device's time since engine->began was recorded. */
ps_status ps_engine_finish_timing(ps_engine *engine, double *seconds, ps_error *err);
