/* The LFU table, against a search of all items. */
#include "tests/support/unit.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "prefetch/cache/lfu.h"

enum { MOST_GROUPS = 6, MOST_GROUP_ITEMS = 9, MOST_ITEMS = MOST_GROUPS * MOST_GROUP_ITEMS };

typedef struct {
    ps_lfu_group groups[MOST_GROUPS];
    float worths[MOST_ITEMS];
    uint32_t group_items, n_items;
    ps_lfu *lfu;
} subject;

static float worth_of(const void *context, uint32_t item)
{
    return ((const subject *)context)->worths[item];
}

static void draw_subject(subject *s, ps_random *random, uint32_t n_worths)
{
    const uint32_t n_groups = 1 + ps_random_below(random, MOST_GROUPS);
    *s = (subject){.group_items = 1 + ps_random_below(random, MOST_GROUP_ITEMS)};
    s->n_items = n_groups * s->group_items;
    for (uint32_t i = 0; i < n_groups; i++)
        s->groups[i] = (ps_lfu_group){(size_t)100 << ps_random_below(random, 3),
                                      ps_random_below(random, s->group_items + 1)};
    for (uint32_t item = 0; item < s->n_items; item++)
        s->worths[item] = (float)ps_random_below(random, n_worths);
    const ps_lfu_config config = {s->groups, n_groups, s->group_items, worth_of, s};
    ps_error err;
    assert_ok(ps_lfu_create(&s->lfu, &config, &err));
}

static const ps_lfu_group *group_of(const subject *s, uint32_t item)
{
    return &s->groups[item / s->group_items];
}

static bool share_a_pool(const subject *s, uint32_t one, uint32_t other)
{
    const ps_lfu_group *a = group_of(s, one), *b = group_of(s, other);
    return a->n_slots && b->n_slots && a->slot_bytes == b->slot_bytes;
}

static bool is_held(const subject *s, uint32_t item)
{
    return ps_lfu_find(s->lfu, item) != PS_NOWHERE;
}

/* Among those held that the item could put out. */
static float least_worth(const subject *s, uint32_t item)
{
    float least = INFINITY;
    for (uint32_t other = 0; other < s->n_items; other++)
        if (is_held(s, other) && share_a_pool(s, item, other))
            least = fminf(least, s->worths[other]);
    return least;
}

/* Each slot has one item, of its size, and they fill what the groups brought. */
static void check_slots(const subject *s)
{
    bool is_taken[MOST_ITEMS] = {0};
    uint32_t n_held = 0, n_brought = 0;
    size_t brought_bytes = 0;
    for (uint32_t item = 0; item < s->n_items; item++) {
        const ps_lfu_group *group = group_of(s, item);
        const bool brings = item % s->group_items < group->n_slots;
        n_brought += brings;
        brought_bytes += brings ? group->slot_bytes : 0;
        const uint32_t slot = ps_lfu_find(s->lfu, item);
        if (slot == PS_NOWHERE)
            continue;
        require(group->n_slots && slot < ps_lfu_slots(s->lfu) && !is_taken[slot], "%u", item);
        is_taken[slot] = true;
        n_held++;
        assert_int_equal(ps_lfu_offset(s->lfu, slot + 1) - ps_lfu_offset(s->lfu, slot),
                         group->slot_bytes);
    }
    assert_int_equal(n_held, n_brought);
    assert_int_equal(ps_lfu_slots(s->lfu), n_brought);
    assert_int_equal(ps_lfu_offset(s->lfu, n_brought), brought_bytes);
}

static void it_starts_with_the_worthiest_and_deals_equals_in_turn(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int trial = 0; trial < 1000; trial++) {
        subject s;
        draw_subject(&s, &random, 1 + ps_random_below(&random, 5));
        check_slots(&s);
        for (uint32_t i = 0; i < s.n_items * s.n_items; i++) {
            const uint32_t kept = i / s.n_items, other = i % s.n_items;
            if (!is_held(&s, kept) || !share_a_pool(&s, kept, other))
                continue;
            if (is_held(&s, other))
                assert_int_equal(ps_lfu_find(s.lfu, kept) < ps_lfu_find(s.lfu, other),
                                 kept < other);
            else if (s.worths[kept] == s.worths[other])
                assert_true(kept % s.group_items <= other % s.group_items);
            else
                assert_true(s.worths[kept] > s.worths[other]);
        }
        ps_lfu_destroy(s.lfu);
    }
}

/* Returns whether it won. */
static bool check_bid(subject *s, uint32_t item)
{
    uint32_t before[MOST_ITEMS];
    for (uint32_t other = 0; other < s->n_items; other++)
        before[other] = ps_lfu_find(s->lfu, other);
    const float least = least_worth(s, item);
    const uint32_t slot = ps_lfu_admit(s->lfu, item, s->worths[item]);
    assert_int_equal(slot != PS_NOWHERE, s->worths[item] > least);
    for (uint32_t other = 0; other < s->n_items; other++) {
        const bool is_out = slot != PS_NOWHERE && before[other] == slot;
        assert_true(!is_out || s->worths[other] == least);
        const uint32_t expected = is_out ? PS_NOWHERE : before[other];
        assert_int_equal(ps_lfu_find(s->lfu, other), other == item ? slot : expected);
    }
    return slot != PS_NOWHERE;
}

static void a_bid_takes_the_slot_of_the_least_worthy_or_nothing(void **state)
{
    (void)state;
    ps_random random = {2};
    uint32_t n_outcomes[2] = {0};
    for (int trial = 0; trial < 200; trial++) {
        subject s;
        draw_subject(&s, &random, 8);
        for (int step = 0; step < 200; step++) {
            const uint32_t item = ps_random_below(&random, s.n_items);
            const float was = s.worths[item], worth = (float)ps_random_below(&random, 9);
            s.worths[item] = worth < 8 ? worth : INFINITY;
            if (s.worths[item] < was)
                ps_lfu_reappraise(s.lfu);
            if (!is_held(&s, item))
                n_outcomes[check_bid(&s, item)]++;
        }
        check_slots(&s);
        ps_lfu_destroy(s.lfu);
    }
    assert_true(n_outcomes[false] > 1000 && n_outcomes[true] > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_starts_with_the_worthiest_and_deals_equals_in_turn),
        cmocka_unit_test(a_bid_takes_the_slot_of_the_least_worthy_or_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
