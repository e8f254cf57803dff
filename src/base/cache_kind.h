/* What a layer keeps of each sequence. Plans and schedules go by this, never by architecture. */
#pragma once

typedef enum {
    PS_CACHE_NONE,
    PS_CACHE_WINDOW, /* the keys and values of its last tokens */
    PS_CACHE_STATE,  /* a recurrent state */
    PS_CACHE_FULL,   /* every token's keys and values, in pages */
    PS_CACHE_KINDS,
} ps_cache_kind;
