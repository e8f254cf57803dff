/* penstock: runs language models that are larger than VRAM. */
#ifndef PENSTOCK_H
#define PENSTOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PENSTOCK_UNSET UINT64_MAX

enum { PENSTOCK_DEVICE_AUTO, PENSTOCK_DEVICE_CUDA, PENSTOCK_DEVICE_CPU };
enum { PENSTOCK_MODE_AUTO, PENSTOCK_MODE_STREAM, PENSTOCK_MODE_OFFLOAD };
enum { PENSTOCK_KV_F16, PENSTOCK_KV_Q8_0 };

/* Which model to run, and where. Strings are borrowed until the session is closed. Where a field
 * has no other default, it is 0, false or NULL, and a count of 0 leaves the choice to penstock. */
typedef struct {
    size_t size;

    const char *model;    /* a GGUF file, a checkpoint folder, or owner/repo[:quant] on the hub */
    const char *hub_name; /* instead: a name on the hub, even if a path has that name */
    const char *hub_file; /* one GGUF file in that repository */
    bool offline;         /* use only what is already downloaded */
    bool verbose;         /* a load tells its plan and its bounds, as notices */
    bool preloads;        /* load all weights before the first pass, instead of during it */

    uint32_t device;      /* PENSTOCK_DEVICE_*; AUTO is the GPU if one is usable */
    uint32_t mode;        /* PENSTOCK_MODE_*: weights outside VRAM cross the link, or use the CPU */
    int32_t gpu_layers;   /* layers resident in VRAM; default -1, as many as fit */
    uint64_t vram_budget; /* in bytes; default PENSTOCK_UNSET, what is free */
    uint64_t ram_budget;  /* likewise; weights beyond it stream from disk */
    uint32_t threads;
    uint32_t ubatch_rows; /* rows in one operation; fewer take less memory */
    uint32_t ring_depth;  /* streamed layers in flight; default 2 */

    uint32_t key_type, value_type; /* of the KV cache: PENSTOCK_KV_* */
    uint64_t context; /* tokens in a sequence; 0: the model's; default UNSET, what is needed */
    uint64_t n_checkpoints; /* copies of recurrent states, for reusing prefixes; default UNSET */

    const char *draft_model; /* for speculative decoding; named as `model` is */
    uint32_t draft_nodes;    /* draft tokens in each pass */
    bool no_draft;           /* none from repeats, or from the model's own draft layer */

    bool cpu_moe;          /* keep all experts out of VRAM */
    uint32_t experts_used; /* for each token */
    uint64_t n_cpu_moe;    /* keep that many layers' experts out of VRAM; default UNSET */
    const char *const *tensor_overrides; /* the same by llama.cpp's rules; ends with NULL */

    const char *template_path; /* a Jinja chat template, in place of the model's own */
    const char *trace_path;    /* write a timeline here, for Perfetto */
} penstock_params;

#endif
