/* Moves of slots, in pages of random bits. Every bit of the pools is compared, moved or not. */
#include "base/size.h"
#include "kernels/check/cases.h"

/* The first group has the most moves, and the second none. */
static uint32_t count_moves(trial *t, const move_shape *shape, uint32_t group)
{
    if (group < 2)
        return group == 0 ? shape->max_moves : 0;
    return ps_random_below(&t->random, shape->max_moves + 1);
}

/* Even groups close up, as a tree's path does; odd ones leave gaps. With steps of 1, each move
 * overwrites what the one before it read. Returns the slots spanned. */
static uint32_t draw_moves(trial *t, const move_shape *shape, bool has_gaps, ps_slot_move *moves,
                           uint32_t n_moves)
{
    ps_slot_move move = {.to = ps_random_below(&t->random, PS_PAGE_SLOTS)};
    move.from = move.to + 1;
    for (uint32_t i = 0; i < n_moves; i++) {
        move.from += 1 + ps_random_below(&t->random, shape->max_step);
        move.to += 1 + (has_gaps ? ps_random_below(&t->random, move.from - move.to - 1) : 0);
        moves[i] = move;
    }
    return move.from + 1;
}

static void fill_pool(trial *t, const buffer *pool)
{
    for (size_t i = 0; pool && i < pool->bytes / sizeof(uint64_t); i++)
        ((uint64_t *)pool->data)[i] = ps_random_next(&t->random);
}

static ps_move_group *add_groups(trial *t, const move_shape *shape)
{
    ps_move_op *op = &t->op.move;
    t->op.kind = PS_OP_MOVE;
    *op = (ps_move_op){.kv = {.types = shape->types,
                              .n_heads = shape->n_kv_heads,
                              .n_kv_heads = shape->n_kv_heads,
                              .head_size = shape->head_size,
                              .latent_size = shape->has_latents ? shape->head_size : 0},
                       .n_groups = shape->n_groups};
    return trial_add_items(t, "groups", &op->groups, op->n_groups, 4);
}

/* Returns the page table. */
static uint32_t *add_pages(trial *t, kv_pools choice, uint32_t n_pages, uint32_t n_moves)
{
    ps_kv_view *kv = &t->op.move.kv;
    buffer *pools[2] = {0};
    /* As float32, a NaN's bits are compared unchanged. */
    uint32_t *table = add_pools(t, choice, kv, OUTPUT_F32, n_pages, pools);
    fill_pool(t, pools[0]);
    fill_pool(t, pools[1]);
    const size_t page_bytes = PS_KV_PAGE_BYTES(*kv);
    t->bytes_moved = 2.0 * n_moves * (double)page_bytes / PS_PAGE_SLOTS;
    return table;
}

/* Even groups copy a transient page to a cached one, and odd ones the reverse. */
static void build_page_copies(trial *t, const case_shape *any)
{
    ps_move_op *op = &t->op.move;
    ps_move_group *groups = add_groups(t, &any->move);
    ps_slot_move *moves = trial_add_items(t, "moves", &op->moves, PS_PAGE_SLOTS, 4);
    for (uint32_t i = 0; i < PS_PAGE_SLOTS; i++)
        moves[i] = (ps_slot_move){.from = PS_PAGE_SLOTS + i, .to = i};
    uint32_t *table = add_pages(t, BOTH_POOLS, 2 * op->n_groups, op->n_groups * PS_PAGE_SLOTS);
    for (uint32_t g = 0; g < op->n_groups; g++) {
        groups[g] = (ps_move_group){.pages = 2 * g, .n_moves = PS_PAGE_SLOTS};
        table[2 * g + g % 2] = g;
        table[2 * g + 1 - g % 2] = (op->n_groups - 1 - g) | PS_TRANSIENT_PAGE;
    }
}

static void build_move(trial *t, const case_shape *any)
{
    const move_shape *shape = &any->move;
    ps_move_op *op = &t->op.move;
    ps_move_group *groups = add_groups(t, shape);
    uint32_t n_moves = 0, n_pages = 1; /* one page is nobody's */
    for (uint32_t g = 0; g < op->n_groups; g++) {
        groups[g] = (ps_move_group){.first_move = n_moves, .n_moves = count_moves(t, shape, g)};
        n_moves += groups[g].n_moves;
    }
    ps_slot_move *moves = trial_add_items(t, "moves", &op->moves, n_moves, 4);
    for (uint32_t g = 0; g < op->n_groups; g++) {
        groups[g].pages = n_pages;
        const uint32_t n_slots =
            draw_moves(t, shape, g % 2, moves + groups[g].first_move, groups[g].n_moves);
        n_pages += ps_div_up(n_slots, PS_PAGE_SLOTS);
    }
    add_pages(t, shape->pools, n_pages, n_moves);
}

static const move_shape cases[] = {
    {QUICK, 1, 4, 1, 1, 1},
    {QUICK, 2, 64, 1, 0, 1},
    {QUICK, 3, 100, 4, 7, 3},
    {QUICK, 2, 32, 5, 64, 1},
    {QUICK, 3, 96, 7, 41, 3},
    {QUICK, 1, 256, 4, 13, 70},
    {QUICK, 1, 32, 300, 6, 2},
    {WIDE, 8, 128, 3, 64, 30},
    {WIDE, 1, 32, 1000, 64, 2},
    {BENCH, 8, 128, 1, 16, 30},
    {BENCH, 8, 128, 64, 8, 4},
    {QUICK, 2, 64, 5, PS_PAGE_SLOTS, .copies_pages = true},
    {QUICK, 3, 12, 2, PS_PAGE_SLOTS, .copies_pages = true},
    {QUICK, 2, 512, 3, 9, 3},
    {QUICK, 1, 576, 4, 13, 5, .has_latents = true},
    {QUICK, 2, 40, 3, 40, 1, .has_latents = true},
    {QUICK, 1, 128, 3, PS_PAGE_SLOTS, .copies_pages = true, .has_latents = true},
};

void list_move_cases(case_list *list)
{
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        move_shape shape = cases[i];
        const size_t n_mixes = shape.head_size % PS_KV_BLOCK ? 1 : PS_COUNT(kv_mixes);
        for (size_t mix = 0; mix < n_mixes; mix++) {
            shape.types = kv_mixes[mix].types;
            shape.pools = (i + mix) % POOL_CHOICES;
            add_case(list, shape.set, shape.copies_pages ? build_page_copies : build_move,
                     (case_shape){.move = shape}, "move/%s/heads=%u/size=%u/groups=%u/moves=%u%s%s",
                     kv_mixes[mix].name, shape.n_kv_heads, shape.head_size, shape.n_groups,
                     shape.max_moves, shape.copies_pages ? "/pages" : "",
                     shape.has_latents ? "/latent" : "");
        }
    }
}
