/* The products of attention and of the indexer. Keys and values come TILE slots at a time, from one
 * page or from many, and are converted to float32 a square of TILE by TILE at a time.
 *
 * Each sum takes its terms in order, so its bits do not depend on what it is found with. */
#pragma once

#include "kernels/cpu/pages.h"

enum {
    TILE = PS_PAGE_SLOTS, /* columns of a product: a page's slots, or this much of a head */
    TILE_VECTORS = TILE / WORDS,
    TILE_QUERIES = REGISTERS >= 32 ? 8 : 6,
    KEY_SQUARES = 4, /* converted together; more would crowd the first-level cache */
    DEPTH_STEP = REGISTERS >= 32 ? PS_WIDTH_STEP : 2, /* unrolled; any more would spill sums */
};
_Static_assert((int)TILE == PS_KV_BLOCK, "a tile of a head has one scale");

/* The keys or the values of TILE slots. */
typedef struct {
    ps_type type;
    const uint8_t *data[TILE];
    const ps_f16 *scales[TILE]; /* in PS_Q8_0 */
} slot_tile;

/* Memory to ask for during the products with a tile, so that it arrives while the arithmetic goes
 * on. The product for the values from `column` asks for each at[k] + column * step. */
typedef struct {
    const uint8_t *const *at; /* [TILE] */
    size_t step;
} lookahead;

INLINE void set_slot(slot_tile *tile, size_t i, uint8_t *head, size_t size, size_t slot)
{
    tile->data[i] = slot_data(head, tile->type, size, slot);
    if (tile->type == PS_Q8_0)
        tile->scales[i] = slot_scales(head, size, slot);
}

/* A slot that nobody sees may hold NaN, which a weight of 0 would not hide. */
INLINE void clear_slot(slot_tile *tile, size_t i)
{
    static const ps_f16 zeros[PS_MAX_HEAD_SIZE];
    tile->data[i] = (const uint8_t *)zeros;
    tile->scales[i] = zeros;
}

/* Those of a page's slots that have their bits in `seen`. */
static inline void set_page(slot_tile *tile, ps_type type, uint8_t *head, size_t size,
                            uint32_t seen)
{
    tile->type = type;
    for (size_t i = 0; i < TILE; i++)
        set_slot(tile, i, head, size, i);
    for (uint32_t unseen = ~seen; unseen; unseen &= unseen - 1)
        clear_slot(tile, __builtin_ctz(unseen));
}

/* All of a head of a page, in the order of its addresses. */
static inline lookahead ask_for_page(const uint8_t *at[TILE], const uint8_t *head, ps_type type)
{
    const size_t step = PS_KV_HEAD_BYTES(type, 1);
    for (size_t i = 0; i < TILE; i++)
        at[i] = head + i * step;
    return (lookahead){at, step};
}

static inline lookahead ask_for_slots(const slot_tile *tile)
{
    for (size_t i = 0; tile->type == PS_Q8_0 && i < TILE; i++)
        prefetch(tile->scales[i], 0);
    return (lookahead){tile->data, element_bytes(tile->type)};
}

/* Word i of 32 bytes of WORDS slots makes out[i]. */
INLINE void transpose_words(vu out[8], const uint8_t *const *slots, size_t offset)
{
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        lane_rows rows;
        UNROLL
        for (size_t lane = 0; lane < LANES; lane++)
            rows.at[lane] = slots[4 * lane + i];
        vu halves[2];
        v_load_lanes_twice(halves, rows, offset);
        out[i] = halves[0];
        out[4 + i] = halves[1];
    }
    v_transpose(out);
    v_transpose(out + 4);
}

INLINE vf load_scales(const slot_tile *tile, size_t first_slot, size_t column)
{
    ps_f16 scales[WORDS];
    UNROLL
    for (size_t i = 0; i < WORDS; i++)
        scales[i] = tile->scales[first_slot + i][column / PS_KV_BLOCK];
    return v_load_f16(scales);
}

/* `to` is [value][slot]. */
static inline void load_keys(float *restrict to, const slot_tile *keys, size_t column)
{
    vu words[8];
    for (size_t slot = 0; slot < TILE; slot += WORDS) {
        if (keys->type == PS_Q8_0) {
            const vf scales = load_scales(keys, slot, column);
            transpose_words(words, keys->data + slot, column);
            UNROLL
            for (size_t w = 0; w < 8; w++) {
                UNROLL
                for (size_t i = 0; i < 4; i++)
                    v_store(to + (4 * w + i) * TILE + slot,
                            v_to_float((vi)(words[w] << (24 - i * 8)) >> 24) * scales);
            }
            continue;
        }
        for (size_t first = 0; first < TILE; first += 16) {
            transpose_words(words, keys->data + slot, (column + first) * sizeof(ps_f16));
            UNROLL
            for (size_t i = 0; i < 16; i++)
                v_store(to + (first + i) * TILE + slot, v_from_f16(words[i / 2] >> (i % 2 * 16)));
        }
    }
}

/* `to` is [slot][value]. */
static inline void load_values(float *restrict to, const slot_tile *values, size_t column)
{
    if (values->type == PS_F16) {
        for (size_t slot = 0; slot < TILE; slot++) {
            const ps_f16 *from = (const ps_f16 *)values->data[slot] + column;
            UNROLL
            for (size_t i = 0; i < TILE; i += WORDS)
                v_store(to + slot * TILE + i, v_load_f16(from + i));
        }
        return;
    }
    float scales[TILE];
    for (size_t slot = 0; slot < TILE; slot += WORDS)
        v_store(scales + slot, load_scales(values, slot, column));
    for (size_t slot = 0; slot < TILE; slot++) {
        const uint8_t *from = values->data[slot] + column;
        UNROLL
        for (size_t i = 0; i < TILE; i += WORDS)
            v_store(to + slot * TILE + i, v_to_float(v_load_i8(from + i)) * scales[slot]);
    }
}

typedef void load_fn(float *restrict to, const slot_tile *tile, size_t column);

/* Heads in F16 may end within a square, which is then padded with zeros. */
INLINE void load_square(load_fn *load, float *to, const slot_tile *tile, size_t column, size_t size)
{
    if (size - column >= TILE) {
        load(to, tile, column);
        return;
    }
    ps_f16 ends[TILE][TILE] = {0};
    slot_tile padded = {.type = PS_F16};
    for (size_t i = 0; i < TILE; i++)
        padded.data[i] = memcpy(ends[i], tile->data[i] + column * sizeof(ps_f16),
                                (size - column) * sizeof(ps_f16));
    load(to, &padded, 0);
}

/* to[i][to_column + c] += a[i][a_column + k] b[k][c], for k < depth and c < TILE. */
typedef struct {
    float *const *to;
    const float *const *a;
    size_t to_column, a_column, depth;
    bool starts_at_zero; /* whatever `to` holds */
    const float *b;      /* or NULL, and then b[k][c] is value to_column + c of halves[k] */
    const uint8_t *const *halves;
    lookahead next;
} tile_product;

INLINE vf load_factor(const tile_product *p, bool has_halves, size_t k, size_t c)
{
    return has_halves ? v_load_f16((const ps_f16 *)p->halves[k] + p->to_column + c)
                      : v_load(p->b + k * TILE + c);
}

/* For n rows from `first`, and `width` vectors of columns from c. */
INLINE void multiply_strip(const tile_product *p, bool has_halves, size_t first, size_t n, size_t c,
                           size_t width)
{
    vf sums[TILE_QUERIES * TILE_VECTORS];
    float *const *to = p->to + first;
    const size_t column = p->to_column + c;
    UNROLL
    for (size_t i = 0; i < n * width; i++)
        sums[i] = p->starts_at_zero ? (vf){0} : v_load(to[i / width] + column + i % width * WORDS);
    const float *a[TILE_QUERIES];
    UNROLL
    for (size_t i = 0; i < n; i++)
        a[i] = p->a[first + i] + p->a_column;
    const bool looks_ahead = first == 0 && c == 0;
    for (size_t start = 0; start < p->depth; start += DEPTH_STEP) {
        if (looks_ahead) {
            const size_t ahead = (p->to_column + p->a_column + start / TILE * TILE) * p->next.step;
            UNROLL
            for (size_t k = 0; k < DEPTH_STEP; k++)
                prefetch(p->next.at[start % TILE + k], ahead);
        }
        UNROLL
        for (size_t k = 0; k < DEPTH_STEP; k++) {
            UNROLL
            for (size_t i = 0; i < n * width; i++)
                sums[i] =
                    v_fma(v_splat(a[i / width][start + k]),
                          load_factor(p, has_halves, start + k, c + i % width * WORDS), sums[i]);
        }
    }
    UNROLL
    for (size_t i = 0; i < n * width; i++)
        v_store(to[i / width] + column + i % width * WORDS, sums[i]);
}

/* In strips whose sums fit in the registers. */
INLINE void multiply_strips(const tile_product *p, bool has_halves, uint32_t n_queries)
{
    for (uint32_t first = 0, piece; first < n_queries; first += piece) {
        piece = even_piece(n_queries - first, TILE_QUERIES);
        UNROLL
        for (size_t n = 1; n <= TILE_QUERIES; n++) {
            const size_t width = n * TILE_VECTORS <= 8 ? TILE_VECTORS : 2;
            for (size_t c = 0; n == piece && c < TILE; c += width * WORDS)
                multiply_strip(p, has_halves, first, n, c, width);
        }
    }
}

/* Inlined, these would have too few registers left for their pointers. A copy of the product is
 * one that no store can change, and its constants reach the loops. */
__attribute__((noinline)) static void multiply_keys(const tile_product *product, uint32_t n_queries)
{
    tile_product p = *product;
    p.to_column = 0;
    multiply_strips(&p, false, n_queries);
}

__attribute__((noinline)) static void multiply_values(const tile_product *product,
                                                      uint32_t n_queries)
{
    tile_product p = *product;
    p.a_column = 0;
    p.depth = TILE;
    p.starts_at_zero = false;
    if (p.b)
        multiply_strips(&p, false, n_queries);
    else
        multiply_strips(&p, true, n_queries);
}

/* scores[i][slot] = the dot product of q[i] and the slot's key. */
static inline void score_tile(float *const *scores, const float *const *q, uint32_t n_queries,
                              const slot_tile *keys, size_t size, lookahead next)
{
    _Alignas(CACHE_LINE) float squares[KEY_SQUARES * TILE * TILE];
    tile_product p = {.to = scores, .a = q, .b = squares, .next = next};
    for (; p.a_column < size; p.a_column += p.depth) {
        p.depth = PS_MIN((size_t)KEY_SQUARES * TILE, size - p.a_column);
        p.starts_at_zero = p.a_column == 0;
        for (size_t k = 0; k < p.depth; k += TILE)
            load_square(load_keys, squares + k * TILE, keys, p.a_column + k, size);
        multiply_keys(&p, n_queries);
    }
}

/* sums[i] += weights[i][slot] times the slot's value. The sums are padded to whole tiles. */
static inline void add_tile(float *const *sums, float *const *weights, uint32_t n_queries,
                            const slot_tile *values, size_t size, lookahead next)
{
    _Alignas(CACHE_LINE) float square[TILE * TILE];
    tile_product p = {.to = sums,
                      .a = (const float *const *)weights,
                      .depth = TILE,
                      .halves = values->data,
                      .next = next};
    for (; p.to_column < size; p.to_column += TILE) {
        /* Floats are only worth storing if they are read again. */
        const bool is_direct =
            n_queries <= TILE_QUERIES && values->type == PS_F16 && size - p.to_column >= TILE;
        p.b = is_direct ? NULL : square;
        if (!is_direct)
            load_square(load_values, square, values, p.to_column, size);
        multiply_values(&p, n_queries);
    }
}
