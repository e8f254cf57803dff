/* An engine on a tiny random model, with a vocabulary of RIG_VOCAB; most other sizes are RIG_WIDTH.
 */
#pragma once

#include "base/random.h"
#include "engine/engine.h"

enum { RIG_WIDTH = 8, RIG_LAYERS = 6, RIG_CONTEXT = 160, RIG_VOCAB = 150 };
enum { RIG_SEQUENCES = 4, RIG_PAGES = RIG_SEQUENCES * RIG_CONTEXT / PS_PAGE_SLOTS };

typedef struct rig {
    char path[32];
    ps_gguf *gguf;
    ps_model *model;
    ps_device *cpu;
    ps_topology *topology;
    ps_footprint footprint;
    ps_sizing sizing;
    ps_plan plan;
    ps_engine *engine;
    uint32_t lengths[RIG_SEQUENCES];       /* as rig_pass has them; lower one to roll back */
    ps_pass_sequence trees[RIG_SEQUENCES]; /* the parents, trunks and paths of its next pass */
    struct rig *draft;                     /* or NULL: only its model, sizing and plan count */
} rig;

/* Of the models that are written from now on, if they have one. */
extern uint32_t rig_window;
/* Of the CPUs that are opened from now on; NULL for the best. */
extern const char *rig_isa;

/* Where the architecture may have a draft layer, it has. */
void rig_write_model(int fd, const char *arch);

/* Up to the sizing. `gpu` is borrowed, or NULL. */
void rig_open(rig *r, const char *arch, ps_device *gpu, ps_mode mode, ps_workload workload);
/* Before the load. With no `arch`, it is the model's own. */
void rig_add_draft(rig *r, const char *arch, ps_device *gpu);
void rig_load(rig *r, ps_device *gpu, const ps_limits *limits, ps_profile profile);
void rig_close(rig *r);

/* Room for RIG_SEQUENCES of the whole context, and for every row's logits or score. */
ps_workload rig_workload(uint32_t n_rows, uint32_t ubatch_rows);
/* Beside a GPU: the least budgets that work, and fewer than that many pages more. */
ps_limits rig_draw_limits(const rig *r, ps_mode mode, ps_random *random,
                          const uint32_t n_pages[PS_MEMORY_TIERS]);
/* On the CPU, with all in RAM. */
void rig_load_plain(rig *r);
void rig_start_plain(rig *r, const char *arch, ps_workload workload);

/* Appends rows to the sequences of a rig_workload, whose pages lie among each other's. */
ps_status rig_pass(rig *r, const ps_row *rows, uint32_t n_rows, ps_pass_results *results,
                   ps_stats *stats, ps_error *err);
/* The logits after each of the tokens, as sequence 0 from its start. */
const float *rig_logits(rig *r, const int32_t *tokens, uint32_t n_tokens);

/* The reference for scores, in double. */
double rig_logprob(const float *logits, int32_t token);
