/* The page allocator, against a model of what each page's memory holds. */
#include "tests/support/unit.h"

#include "base/random.h"
#include "schedule/pages.h"

enum { N_KEPT = 12, N_TRANSIENT = 16, N_CHAINS = 4, MAX_LENGTH = 4 };

/* A page's tokens are all one digit, so a number spells a prefix. */
typedef struct {
    uint32_t pages[MAX_LENGTH];
    uint64_t prefixes[MAX_LENGTH];
    uint32_t length;
} chain;

typedef struct {
    ps_pages *pages;
    chain chains[N_CHAINS];
    uint64_t memory[N_KEPT + N_TRANSIENT];
    uint32_t n_found, n_revived, n_kept_late;
} world;

static uint64_t *memory_of(world *w, uint32_t page)
{
    const uint32_t entry = ps_pages_entry(w->pages, page);
    assert_true((entry & ~PS_TRANSIENT_PAGE) < (entry & PS_TRANSIENT_PAGE ? N_TRANSIENT : N_KEPT));
    return &w->memory[entry & PS_TRANSIENT_PAGE ? N_KEPT + (entry & ~PS_TRANSIENT_PAGE) : entry];
}

static ps_page_content fill(int32_t tokens[PS_PAGE_SLOTS + 1], uint32_t parent, int32_t digit)
{
    for (int i = 0; i <= PS_PAGE_SLOTS; i++)
        tokens[i] = digit;
    return (ps_page_content){parent, .tokens = tokens};
}

static void extend(world *w, chain *c, ps_random *random)
{
    const int32_t digit = 1 + (int32_t)ps_random_below(random, 2);
    const uint64_t prefix = (c->length ? 10 * c->prefixes[c->length - 1] : 0) + (uint64_t)digit;
    int32_t tokens[PS_PAGE_SLOTS + 1];
    const ps_page_content content =
        fill(tokens, c->length ? c->pages[c->length - 1] : PS_NO_PAGE, digit);
    const uint32_t room = ps_pages_room(w->pages);
    uint32_t page = ps_pages_find(w->pages, &content);
    if (page == PS_NO_PAGE) {
        page = ps_pages_take(w->pages, !room || !ps_random_below(random, 3));
        *memory_of(w, page) = prefix;
        ps_pages_list(w->pages, page, &content);
        assert_int_equal(ps_pages_find(w->pages, &content), page);
    } else {
        ps_pages_hold(w->pages, page);
        w->n_found++;
        w->n_revived += ps_pages_room(w->pages) < room;
        if (room && ps_pages_entry(w->pages, page) & PS_TRANSIENT_PAGE) {
            const uint64_t held = *memory_of(w, page);
            ps_pages_keep(w->pages, page);
            *memory_of(w, page) = held;
            w->n_kept_late++;
        }
    }
    c->pages[c->length] = page;
    c->prefixes[c->length++] = prefix;
}

static void a_held_page_holds_its_prefix_and_none_is_lost(void **state)
{
    (void)state;
    world w = {0};
    ps_random random = {1};
    ps_error err;
    assert_ok(ps_pages_create(&w.pages, N_KEPT, N_TRANSIENT, false, &err));
    for (int step = 0; step < 50000; step++) {
        chain *c = &w.chains[ps_random_below(&random, N_CHAINS)];
        if (c->length < MAX_LENGTH && ps_random_below(&random, 5))
            extend(&w, c, &random);
        else
            while (c->length)
                ps_pages_drop(w.pages, c->pages[--c->length]);

        uint64_t held = 0;
        for (c = w.chains; c < w.chains + N_CHAINS; c++) {
            for (uint32_t i = 0; i < c->length; i++) {
                assert_int_equal(*memory_of(&w, c->pages[i]), c->prefixes[i]);
                held |= 1ULL << (memory_of(&w, c->pages[i]) - w.memory);
            }
        }
        assert_int_equal(ps_pages_room(w.pages),
                         N_KEPT - __builtin_popcountll(held % (1U << N_KEPT)));
    }
    assert_true(w.n_found > 1000 && w.n_revived > 1000 && w.n_kept_late > 100);
    ps_pages_destroy(w.pages);
}

static void the_longest_idle_page_goes_first(void **state)
{
    (void)state;
    ps_pages *pages;
    ps_error err;
    int32_t tokens[PS_PAGE_SLOTS + 1];
    assert_ok(ps_pages_create(&pages, 3, 0, false, &err));
    static const int32_t uses[] = {1, 2, 3, 1, 4};
    for (size_t i = 0; i < PS_COUNT(uses); i++) {
        const ps_page_content content = fill(tokens, PS_NO_PAGE, uses[i]);
        uint32_t page = ps_pages_find(pages, &content);
        if (page == PS_NO_PAGE)
            ps_pages_list(pages, page = ps_pages_take(pages, false), &content);
        else
            ps_pages_hold(pages, page);
        ps_pages_drop(pages, page);
    }
    for (int32_t digit = 1; digit <= 4; digit++) {
        const ps_page_content content = fill(tokens, PS_NO_PAGE, digit);
        assert_int_equal(ps_pages_find(pages, &content) == PS_NO_PAGE, digit == 2);
    }
    ps_pages_destroy(pages);
}

static void logprobs_serve_only_the_same_targets_and_as_many_likely_tokens(void **state)
{
    (void)state;
    ps_pages *pages;
    ps_error err;
    int32_t tokens[PS_PAGE_SLOTS + 1];
    assert_ok(ps_pages_create(&pages, 1, 0, true, &err));
    ps_page_content content = fill(tokens, PS_NO_PAGE, 1);
    content.has_logprobs = true;
    content.n_top = 2;
    const uint32_t page = ps_pages_take(pages, false);
    ps_pages_list(pages, page, &content);
    content.n_top = 3;
    assert_int_equal(ps_pages_find(pages, &content), PS_NO_PAGE);
    content.n_top = 1;
    assert_int_equal(ps_pages_find(pages, &content), page);
    tokens[PS_PAGE_SLOTS]++;
    assert_int_equal(ps_pages_find(pages, &content), PS_NO_PAGE);
    content.has_logprobs = false;
    assert_int_equal(ps_pages_find(pages, &content), page);
    ps_pages_destroy(pages);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_held_page_holds_its_prefix_and_none_is_lost),
        cmocka_unit_test(the_longest_idle_page_goes_first),
        cmocka_unit_test(logprobs_serve_only_the_same_targets_and_as_many_likely_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
