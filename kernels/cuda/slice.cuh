/* What the unpackers of quantised types give, and how they read.
 *
 * A thread takes a slice of a quantised block: two runs of 16 values, chosen so that their codes
 * come from the same 16 bytes, and neighbouring threads read neighbouring bytes. Whatever the
 * type, a run comes out as signed bytes with a scale and an offset. */
#pragma once

#include "base/blocks.h"
#include "kernels/cuda/common.cuh"

constexpr uint32_t RUN_VALUES = 16;

/* Value 4i + j is byte j of codes[i], times scale, plus offset. */
struct Run {
    uint32_t codes[4];
    float scale, offset;
};

struct Slice {
    Run runs[2];
};

template <int N> struct Words {
    uint32_t at[N];
};

/* Words, and the bytes just before them, which are the lowest of `lead`. */
template <int N> struct LedWords {
    uint32_t lead;
    Words<N> words;
};

constexpr uint32_t EACH_BYTE = 0x01010101;

/* What the unpackers of quantised types have in common. */
template <ps_type ID, class B, uint32_t VALUES> struct Quantised {
    using Block = B;
    static constexpr ps_type id = ID;
    static constexpr bool is_quantised = true;
    static constexpr uint32_t block_runs = VALUES / RUN_VALUES;
    static constexpr uint32_t block_slices = block_runs / 2;
    /* A type may have a scale for each half of a group of 32, and offsets that are not zero. */
    static constexpr int group_scales = 1;
    static constexpr bool has_offsets = false;
    /* Tensors start on 16 bytes, so a block's size decides how its start is aligned. */
    static constexpr size_t alignment = PS_MIN(sizeof(B) & (~sizeof(B) + 1), 16);

    /* Which of the block's runs is run r of a slice. */
    static PS_INLINE constexpr uint32_t place(uint32_t slice, uint32_t r)
    {
        return VALUES == 32 ? r : slice / 2 * 4 + r * 2 + slice % 2;
    }

    /* N words from an address that is aligned like the block, by the widest loads allowed. */
    template <int N> static PS_INLINE Words<N> load(const void *from)
    {
        Words<N> words;
        if constexpr (alignment == 16 && N == 4) {
            const uint4 all = __ldg((const uint4 *)from);
            words = {{all.x, all.y, all.z, all.w}};
        } else if constexpr (alignment >= 8 && N % 2 == 0) {
#pragma unroll
            for (int i = 0; i < N / 2; i++) {
                const uint2 pair = __ldg((const uint2 *)from + i);
                words.at[2 * i] = pair.x;
                words.at[2 * i + 1] = pair.y;
            }
        } else if constexpr (alignment >= 4) {
#pragma unroll
            for (int i = 0; i < N; i++)
                words.at[i] = __ldg((const uint32_t *)from + i);
        } else {
            /* Whole words from up to two bytes before, shifted into place: N + 1 loads instead of
             * 2N. The last is short, so nothing after them is touched. */
            static_assert(alignment == 2, "load_skewed takes blocks of an odd size");
            const uint32_t skew = (uintptr_t)from & 2;
            const uint32_t *aligned = (const uint32_t *)((const uint8_t *)from - skew);
            uint32_t next = __ldg((const uint16_t *)from + 2 * N - 1);
#pragma unroll
            for (int i = N - 1; i >= 0; i--) {
                const uint32_t word = __ldg(aligned + i);
                words.at[i] = __funnelshift_r(word, next, skew * 8);
                next = word;
            }
        }
        return words;
    }

    /* LEAD bytes and then N words of a poorly aligned block, in N / 2 + 1 aligned loads of 8 bytes.
     * A warp's load touches the same cache lines however narrow it is, so this halves their cost.
     * It reads to the end of the word that holds the last byte, or with no LEAD, the byte after. */
    template <int LEAD, int N> static PS_INLINE LedWords<N> load_skewed(const void *from)
    {
        static_assert(alignment < 4 && LEAD <= alignment && N % 2 == 0, "the loads must cover it");
        const uint32_t skew = (uintptr_t)from & (8 - alignment);
        const uint2 *pairs = (const uint2 *)((const uint8_t *)from - skew);
        uint32_t loaded[N + 2];
#pragma unroll
        for (int i = 0; i <= N / 2; i++) {
            const uint2 pair = __ldg(pairs + i);
            loaded[2 * i] = pair.x;
            loaded[2 * i + 1] = pair.y;
        }
        const auto word = [&](int i) { return skew & 4 ? loaded[i + 1] : loaded[i]; };
        const uint32_t shift = skew % 4 * 8;
        LedWords<N> led = {word(0) >> shift, {}};
#pragma unroll
        for (int i = 0; i < N; i++)
            led.words.at[i] = __funnelshift_rc(word(i), word(i + 1), shift + 8 * LEAD);
        return led;
    }

    /* Sixteen bytes that are not the block's last. */
    static PS_INLINE Words<4> load_inner(const void *from)
    {
        return load_skewed<0, 4>(from).words;
    }
};

/* Types whose slices are whole groups of 32. */
template <ps_type ID, class B, uint32_t VALUES> struct InGroups : Quantised<ID, B, VALUES> {
    static PS_INLINE constexpr uint32_t place(uint32_t slice, uint32_t r)
    {
        return 2 * slice + r;
    }
};
