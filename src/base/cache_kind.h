/* What a layer caches for each sequence. The plan and the scheduler go by this, never by the
 * architecture. */
#pragma once

typedef enum {
    PS_CACHE_NONE,
    PS_CACHE_WINDOW, /* the keys and values of its last tokens */
    PS_CACHE_STATE,  /* a recurrent state */
    PS_CACHE_FULL,   /* every token's keys and values, in pages */
    PS_CACHE_KINDS,
} ps_cache_kind;
