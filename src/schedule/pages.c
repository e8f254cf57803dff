#include "schedule/pages.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

typedef struct {
    uint32_t entry;
    uint32_t n_holders;
    /* Pages that begin a sequence alike have the same number, and so the same children. It is never
     * used for anything else, so a page cannot be taken for the child of whatever its parent's
     * memory holds later. 0 if it is not listed, or has no parent. */
    uint64_t serial, parent_serial;
    ps_cache_scope scope;
    uint64_t filling_pass;
    int32_t tokens[PS_PAGE_SLOTS + 1];
    bool has_logprobs;
    uint32_t n_top;
    uint32_t next_listed;  /* in its bucket */
    uint32_t older, newer; /* in the ring of idle pages */
} record;

typedef struct {
    uint32_t *items;
    uint32_t count;
} stack;

struct ps_pages {
    uint32_t n_pages;
    record *records; /* and one more, which closes the ring of idle pages */
    ps_token_logprobs *logprobs;
    uint32_t *buckets;
    stack handles, entries[2]; /* the free ones; cached entries, then transient */
    uint32_t n_idle;
    uint64_t n_listings, n_passes;
};

enum { WORDS_EACH = 3 }; /* a bucket, a handle and an entry */

size_t ps_pages_bytes(uint32_t n_pages, bool with_logprobs)
{
    return (n_pages + (size_t)1) *
           (sizeof(record) + WORDS_EACH * sizeof(uint32_t) +
            (with_logprobs ? PS_PAGE_SLOTS * sizeof(ps_token_logprobs) : 0));
}

/* So that the lowest comes off first: neighbouring pages cross the link in one copy. */
static stack fill_stack(uint32_t *items, uint32_t count, uint32_t mark)
{
    for (uint32_t i = 0; i < count; i++)
        items[i] = (count - 1 - i) | mark;
    return (stack){items, count};
}

ps_status ps_pages_create(ps_pages **out, uint32_t n_cached, uint32_t n_transient,
                          bool with_logprobs, ps_error *err)
{
    const uint32_t n = n_cached + n_transient;
    ps_pages *pages = *out = calloc(1, sizeof *pages + ps_pages_bytes(n, with_logprobs));
    if (!pages)
        return ps_fail_memory(err, "the table of KV pages");
    pages->n_pages = n;
    pages->records = (record *)(pages + 1);
    pages->records[n].older = pages->records[n].newer = n;
    pages->buckets = (uint32_t *)(pages->records + n + 1);
    memset(pages->buckets, 0xFF, n * sizeof *pages->buckets);
    pages->handles = fill_stack(pages->buckets + n, n, 0);
    pages->entries[false] = fill_stack(pages->handles.items + n, n_cached, 0);
    pages->entries[true] =
        fill_stack(pages->entries[false].items + n_cached, n_transient, PS_TRANSIENT_PAGE);
    pages->logprobs = (ps_token_logprobs *)(pages->buckets + (size_t)WORDS_EACH * n);
    return PS_OK;
}

void ps_pages_destroy(ps_pages *pages)
{
    free(pages);
}

static uint32_t pop(stack *s)
{
    assert(s->count);
    return s->items[--s->count];
}

static void push(stack *s, uint32_t item)
{
    s->items[s->count++] = item;
}

static uint32_t *bucket_of(const ps_pages *pages, uint64_t parent_serial, ps_cache_scope scope,
                           const int32_t *tokens)
{
    ps_random hash = {parent_serial ^ scope.salt ^ (uint64_t)scope.tenant << 32};
    for (int i = 0; i < PS_PAGE_SLOTS; i++)
        hash.state = ps_random_next(&hash) + (uint32_t)tokens[i];
    return &pages->buckets[ps_random_next(&hash) % pages->n_pages];
}

static void leave_idle(ps_pages *pages, uint32_t page)
{
    const record *r = &pages->records[page];
    pages->records[r->older].newer = r->newer;
    pages->records[r->newer].older = r->older;
    pages->n_idle--;
}

static void set_free(ps_pages *pages, uint32_t page)
{
    record *r = &pages->records[page];
    if (r->serial) {
        uint32_t *link = bucket_of(pages, r->parent_serial, r->scope, r->tokens);
        while (*link != page)
            link = &pages->records[*link].next_listed;
        *link = r->next_listed;
        r->serial = 0;
    }
    push(&pages->entries[r->entry >= PS_TRANSIENT_PAGE], r->entry);
    push(&pages->handles, page);
}

static uint32_t take_entry(ps_pages *pages, bool is_transient)
{
    if (!is_transient && !pages->entries[false].count) {
        assert(pages->n_idle);
        const uint32_t oldest = pages->records[pages->n_pages].newer;
        leave_idle(pages, oldest);
        set_free(pages, oldest);
    }
    return pop(&pages->entries[is_transient]);
}

uint32_t ps_pages_room(const ps_pages *pages)
{
    return pages->entries[false].count + pages->n_idle;
}

uint32_t ps_pages_take(ps_pages *pages, bool is_transient)
{
    const uint32_t entry = take_entry(pages, is_transient);
    const uint32_t page = pop(&pages->handles);
    pages->records[page] = (record){entry, .n_holders = 1};
    return page;
}

void ps_pages_hold(ps_pages *pages, uint32_t page)
{
    if (!pages->records[page].n_holders++)
        leave_idle(pages, page);
}

void ps_pages_drop(ps_pages *pages, uint32_t page)
{
    record *r = &pages->records[page];
    assert(r->n_holders);
    if (--r->n_holders)
        return;
    if (!r->serial || r->entry >= PS_TRANSIENT_PAGE) {
        set_free(pages, page);
        return;
    }
    record *ring = &pages->records[pages->n_pages];
    r->newer = pages->n_pages;
    r->older = ring->older;
    ring->older = pages->records[r->older].newer = page;
    pages->n_idle++;
}

void ps_pages_keep(ps_pages *pages, uint32_t page)
{
    record *r = &pages->records[page];
    assert(r->entry >= PS_TRANSIENT_PAGE);
    push(&pages->entries[true], r->entry);
    r->entry = take_entry(pages, false);
}

uint32_t ps_pages_entry(const ps_pages *pages, uint32_t page)
{
    return pages->records[page].entry;
}

uint64_t ps_pages_serial(const ps_pages *pages, uint32_t page)
{
    return page == PS_NO_PAGE ? 0 : pages->records[page].serial;
}

static size_t token_bytes(const ps_page_content *content)
{
    return (PS_PAGE_SLOTS + content->has_logprobs) * sizeof *content->tokens;
}

void ps_pages_list(ps_pages *pages, uint32_t page, const ps_page_content *content)
{
    record *r = &pages->records[page];
    assert(!r->serial);
    const uint32_t twin =
        ps_pages_find(pages, &(ps_page_content){content->parent, .tokens = content->tokens,
                                                .scope = content->scope});
    r->serial = twin == PS_NO_PAGE ? ++pages->n_listings : ps_pages_serial(pages, twin);
    r->parent_serial = ps_pages_serial(pages, content->parent);
    memcpy(r->tokens, content->tokens, token_bytes(content));
    r->has_logprobs = content->has_logprobs;
    r->n_top = content->n_top;
    r->scope = content->scope;
    uint32_t *bucket = bucket_of(pages, r->parent_serial, r->scope, r->tokens);
    r->next_listed = *bucket;
    *bucket = page;
}

/* Of several, the oldest, so that sequences share it and the others fall idle. */
uint32_t ps_pages_find(const ps_pages *pages, const ps_page_content *content)
{
    const uint64_t parent_serial = ps_pages_serial(pages, content->parent);
    uint32_t found = PS_NO_PAGE;
    for (uint32_t page = *bucket_of(pages, parent_serial, content->scope, content->tokens);
         page != PS_NO_PAGE; page = pages->records[page].next_listed) {
        const record *r = &pages->records[page];
        if (r->parent_serial == parent_serial && ps_cache_scope_equals(r->scope, content->scope) &&
            (!content->has_logprobs || (r->has_logprobs && r->n_top >= content->n_top)) &&
            memcmp(r->tokens, content->tokens, token_bytes(content)) == 0)
            found = page;
    }
    return found;
}

void ps_pages_set_filling(ps_pages *pages, uint32_t page)
{
    pages->records[page].filling_pass = pages->n_passes + 1;
}

bool ps_pages_is_filling(const ps_pages *pages, uint32_t page)
{
    return pages->records[page].filling_pass > pages->n_passes;
}

void ps_pages_end_pass(ps_pages *pages)
{
    pages->n_passes++;
}

ps_token_logprobs *ps_pages_logprobs(ps_pages *pages, uint32_t page)
{
    return pages->logprobs + (size_t)page * PS_PAGE_SLOTS;
}
