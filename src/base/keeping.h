/* What a layer keeps of each sequence. Plans and schedules go by this, never by architecture. */
#pragma once

typedef enum {
    PS_KEEPS_NOTHING,
    PS_KEEPS_WINDOW, /* the keys and values of its last tokens */
    PS_KEEPS_STATE,  /* a recurrent state */
    PS_KEEPS_ALL,    /* every token's keys and values, in pages */
    PS_KEEPINGS,
} ps_keeping;
