/* `bench`: prompt and generation rates, for every combination of its lists. */
#pragma once

#include "base/monitor.h"
#include "base/write.h"
#include "runtime/params.h"

enum { PS_MAX_LIST = 32 };

/* Each item has the type of the parameter that its list varies. */
typedef union {
    uint32_t count;
    int32_t layers;
    uint64_t size;
} ps_item;

typedef struct {
    ps_item items[PS_MAX_LIST];
    size_t count; /* 0 if it was not given */
} ps_list;

/* The lists before PS_LIST_PROMPTS decide what goes where, so each combination of them is a load of
 * its own. The earlier the list, the slower it turns. */
typedef enum {
    PS_LIST_THREADS,
    PS_LIST_UBATCH_ROWS,
    PS_LIST_VRAM_BUDGETS,
    PS_LIST_GPU_LAYERS,
    PS_LIST_DEPTHS,
    PS_LIST_RAM_BUDGETS,
    PS_LIST_MODES,
    PS_LIST_PARALLELS,
    PS_LIST_PROMPTS,
    PS_LIST_GENERATIONS,
    PS_LISTS,
} ps_list_use;

enum { PS_FORMAT_MD, PS_FORMAT_CSV, PS_FORMAT_JSON, PS_FORMAT_JSONL };

typedef struct {
    ps_list lists[PS_LISTS];
    uint32_t repetitions, format;
    const char *peer_path; /* a llama-bench to time too; or NULL */
} ps_bench_request;

/* Each path may be NULL. */
typedef struct {
    ps_writer writer;      /* gets each result as it is measured */
    const char *text_path; /* the text to continue with a draft */
    const char *stats_path, *html_path;
} ps_bench_files;

/* What has been measured is written whatever happens, an interruption too. */
ps_status ps_bench_run(const ps_bench_request *request, const penstock_params *params,
                       ps_bench_files files, const ps_monitor *monitor, ps_error *err);
