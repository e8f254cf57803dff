/* How a block holds 32 columns of a head's matrix in its registers. The delta rule never mixes
 * columns, so such blocks need nothing of each other. */
#pragma once

#include "kernels/cuda/delta.cuh"

constexpr uint32_t SLICE_FOURS = 8; /* threads across: together they take a 128-byte line */
constexpr uint32_t BAND_ROWS = 8;   /* rows of the matrix that one thread has */
constexpr uint32_t SLICE_BANDS = PS_MAX_DELTA_HEAD / BAND_ROWS;
constexpr uint32_t SLICE_THREADS = SLICE_BANDS * SLICE_FOURS;
static_assert(PS_DELTA_HEAD_STEP % BAND_ROWS == 0, "a band is within a head, or outside it");

/* The grid is `n` of something, by heads, by slices. */
inline dim3 slice_grid(uint32_t n, const ps_delta_shape &shape)
{
    return dim3(n, shape.n_heads, blocks_for(shape.head_size, 4 * SLICE_FOURS));
}

PS_INLINE uint32_t slice_band()
{
    return threadIdx.x / SLICE_FOURS;
}

PS_INLINE uint32_t slice_four()
{
    return threadIdx.x % SLICE_FOURS;
}

/* The first of this thread's four columns. */
PS_INLINE uint32_t slice_column()
{
    return 4 * (blockIdx.z * SLICE_FOURS + slice_four());
}

/* The values of a key or a query that meet this thread's rows. */
struct Band {
    float4 low, high;

    static PS_INLINE Band of(const float *head, uint32_t head_size)
    {
        const uint32_t first = slice_band() * BAND_ROWS;
        return {four_if(first < head_size, head + first),
                four_if(first < head_size, head + first + 4)};
    }

    PS_INLINE float operator[](uint32_t i) const
    {
        const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        return values[i];
    }
};

/* A thread's share. Past a small head's edges it holds zeros. */
struct StateSlice {
    float4 rows[BAND_ROWS];
    uint32_t head;

    static PS_INLINE bool is_inside(const ps_delta_shape &shape)
    {
        return slice_band() * BAND_ROWS < shape.head_size && slice_column() < shape.head_size;
    }

    PS_INLINE float4 *place(const ps_delta_shape &shape, float *state, uint32_t i) const
    {
        const uint32_t row = head * shape.head_size + slice_band() * BAND_ROWS + i;
        return (float4 *)(state + (row * shape.head_size + slice_column()));
    }

    PS_INLINE StateSlice(const ps_delta_view &view, uint32_t number, uint32_t head) : head(head)
    {
        float *state = find_state(view, number);
        const bool reads = number != PS_NO_STATE && is_inside(view.shape);
#pragma unroll
        for (uint32_t i = 0; i < BAND_ROWS; i++)
            rows[i] = reads ? *place(view.shape, state, i) : zero4();
    }

    /* A thread writes only what it alone has read, so this may be the state that it came from. */
    PS_INLINE void store(const ps_delta_view &view, uint32_t number) const
    {
        if (number == PS_NO_STATE || !is_inside(view.shape))
            return;
        float *state = find_state(view, number);
#pragma unroll
        for (uint32_t i = 0; i < BAND_ROWS; i++)
            *place(view.shape, state, i) = rows[i];
    }

    PS_INLINE void decay(float factor)
    {
#pragma unroll
        for (uint32_t i = 0; i < BAND_ROWS; i++)
            rows[i] = times(rows[i], factor);
    }

    /* S += k u' */
    PS_INLINE void add(const Band &k, float4 u)
    {
#pragma unroll
        for (uint32_t i = 0; i < BAND_ROWS; i++)
            rows[i] = add_scaled(rows[i], u, k[i]);
    }

    /* This band's part of S'x. */
    PS_INLINE float4 recall(const Band &x) const
    {
        float4 sum = zero4();
#pragma unroll
        for (uint32_t i = 0; i < BAND_ROWS; i++)
            sum = add_scaled(sum, rows[i], x[i]);
        return sum;
    }
};
