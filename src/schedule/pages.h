/* Hands out pages of KV, and finds those that hold a prompt's beginning already.
 *
 *     free --take--> held --drop--> idle, if it is cached and listed; else free
 *                    held <--hold-- idle --(the longest idle, when none is free)--> free
 *
 * A page is known by a handle, which outlasts a move from transient to cached. */
#pragma once

#include "schedule/task.h"

#define PS_NO_PAGE UINT32_MAX

/* What a full page holds. */
typedef struct {
    uint32_t parent;       /* the listed page before it, or PS_NO_PAGE */
    const int32_t *tokens; /* [PS_PAGE_SLOTS]; with logprobs, also the last row's target */
    bool has_logprobs;     /* one for each of its rows */
    uint32_t n_top;        /* in each of those */
    ps_cache_scope scope;
} ps_page_content;

typedef struct ps_pages ps_pages;

/* The host memory that create takes. */
size_t ps_pages_bytes(uint32_t n_pages, bool with_logprobs);
ps_status ps_pages_create(ps_pages **out, uint32_t n_cached, uint32_t n_transient,
                          bool with_logprobs, ps_error *err);
void ps_pages_destroy(ps_pages *pages);

/* The cached pages that nobody holds. */
uint32_t ps_pages_room(const ps_pages *pages);

/* There must be room for it. */
uint32_t ps_pages_take(ps_pages *pages, bool is_transient);
void ps_pages_hold(ps_pages *pages, uint32_t page);
void ps_pages_drop(ps_pages *pages, uint32_t page);

/* Makes a transient page a cached one, before the pass that fills it. There must be room. */
void ps_pages_keep(ps_pages *pages, uint32_t page);

/* Its entry in a page table. */
uint32_t ps_pages_entry(const ps_pages *pages, uint32_t page);

/* From now on it can be found. It and its parent are held. */
void ps_pages_list(ps_pages *pages, uint32_t page, const ps_page_content *content);
/* Of a listed page: a number above 0, which stands for its tokens and all before them. */
uint64_t ps_pages_serial(const ps_pages *pages, uint32_t page);
/* A page with at least that content, or PS_NO_PAGE. The parent is held. */
uint32_t ps_pages_find(const ps_pages *pages, const ps_page_content *content);

/* Says that a row of the coming pass is in its last slot. */
void ps_pages_set_filling(ps_pages *pages, uint32_t page);
bool ps_pages_is_filling(const ps_pages *pages, uint32_t page);
void ps_pages_end_pass(ps_pages *pages);

/* [PS_PAGE_SLOTS], for whoever listed it with logprobs to fill. */
ps_token_logprobs *ps_pages_logprobs(ps_pages *pages, uint32_t page);
