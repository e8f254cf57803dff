/* An engine on a tiny random model, with a vocabulary of RIG_VOCAB; every other size is RIG_WIDTH.
 */
#pragma once

#include "engine/engine.h"

enum { RIG_WIDTH = 8, RIG_LAYERS = 6, RIG_CONTEXT = 160, RIG_VOCAB = 150 };

typedef struct {
    char path[32];
    ps_gguf *gguf;
    ps_model *model;
    ps_device *cpu;
    ps_topology *topology;
    ps_sizing *sizing;
    ps_plan plan;
    ps_engine *engine;
} rig;

/* Up to the sizing. `gpu` is borrowed, or NULL. */
void rig_open(rig *r, const char *arch, ps_device *gpu, ps_mode mode, ps_workload workload);
void rig_load(rig *r, ps_device *gpu, const ps_limits *limits, ps_profile profile);
void rig_close(rig *r);
