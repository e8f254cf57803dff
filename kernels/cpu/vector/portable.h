/* vector.h for any little-endian processor. The compiler maps it to SSE2, NEON or plain code. */
#pragma once

#define ISA_NAME "portable"
enum { REGISTERS = 16, BYTE_BIAS = 0 };

typedef int16_t vs __attribute__((vector_size(16)));
typedef uint16_t vus __attribute__((vector_size(16)));

INLINE vu v_load_repeated(const void *sixteen_bytes)
{
    vu v;
    memcpy(&v, sixteen_bytes, sizeof v);
    return v;
}

INLINE vu v_load_lanes(lane_rows rows, size_t offset)
{
    return v_load_repeated(rows.at[0] + offset);
}

INLINE void v_load_lanes_twice(vu out[2], lane_rows rows, size_t offset)
{
    out[0] = v_load_lanes(rows, offset);
    out[1] = v_load_lanes(rows, offset + 16);
}

INLINE vi v_load_i8(const void *from)
{
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (vi)(vu){word << 24, word << 16, word << 8, word} >> 24;
}

INLINE vh v_load_i8_as_halves(const void *from)
{
    return __builtin_convertvector(v_load_i8(from), vh);
}

INLINE vu v_load_u16(const void *from)
{
    uint16_t __attribute__((vector_size(8))) v;
    memcpy(&v, from, sizeof v);
    return __builtin_convertvector(v, vu);
}

INLINE vu v_gather(const uint32_t *table, vu indices)
{
    return (vu){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

/* As ps_f16_to_float, without branches. */
INLINE vf v_from_f16(vu v)
{
    const vi rest = (vi)v & 0x7FFF;
    const vi is_subnormal = rest < 0x400, rebias = (vi){0} + ((127 - 15) << 23);
    const vi normal = (rest << 13) + rebias + ((rest >= 0x7C00) & rebias);
    const vi subnormal = (vi)(__builtin_convertvector(rest, vf) * 0x1p-24F);
    return (vf)((vu)((is_subnormal & subnormal) | (~is_subnormal & normal)) | (v & 0x8000) << 16);
}

INLINE vf v_load_f16(const void *from)
{
    return v_from_f16(v_load_u16(from));
}

INLINE void v_store_f16(ps_f16 *to, vf v)
{
    for (int i = 0; i < WORDS; i++)
        to[i] = ps_f16_from_float(v[i]);
}

INLINE vf v_fma(vf a, vf b, vf c)
{
    return a * b + c;
}

INLINE vu v_pick_words(vu v, int a, int b, int c, int d)
{
    return (vu){v[a], v[b], v[c], v[d]};
}

INLINE vu v_pick_bytes(vu v, int a, int b, int c, int d)
{
    uint8_t bytes[sizeof v];
    memcpy(bytes, &v, sizeof v);
    return (vu){bytes[a], bytes[b], bytes[c], bytes[d]};
}

INLINE vu v_repeat_byte(vu v, int k)
{
    return ((v >> (8 * k)) & 255) * 0x01010101;
}

/* Without an instruction for this, copies of it would be most of the kernels' code. */
static __attribute__((noinline, const, unused)) vb look_up_bytes(vb table, vb indices)
{
    vb picked;
    for (size_t i = 0; i < sizeof picked; i++)
        picked[i] = table[indices[i]];
    return picked;
}

INLINE vu v_look_up(vu table, vu indices)
{
    return (vu)look_up_bytes((vb)table, (vb)indices);
}

INLINE void v_transpose(vu v[4])
{
    const vu low01 = {v[0][0], v[1][0], v[0][1], v[1][1]};
    const vu low23 = {v[2][0], v[3][0], v[2][1], v[3][1]};
    const vu high01 = {v[0][2], v[1][2], v[0][3], v[1][3]};
    const vu high23 = {v[2][2], v[3][2], v[2][3], v[3][3]};
    v[0] = (vu){low01[0], low01[1], low23[0], low23[1]};
    v[1] = (vu){low01[2], low01[3], low23[2], low23[3]};
    v[2] = (vu){high01[0], high01[1], high23[0], high23[1]};
    v[3] = (vu){high01[2], high01[3], high23[2], high23[3]};
}

INLINE vs even_bytes(vu v)
{
    return (vs)((vus)v << 8) >> 8;
}

INLINE vi v_dot(vi start, const vu *codes, const int8_t (*x)[16], int n, int code_bits)
{
    vi sum = start;
    vs pairs = {0};
    UNROLL
    for (int i = 0; i < n; i++) {
        const vu values = v_load_repeated(x[i]);
        pairs +=
            even_bytes(codes[i]) * even_bytes(values) + ((vs)codes[i] >> 8) * ((vs)values >> 8);
        if ((i + 1) % pairs_in_int16(code_bits) == 0 || i + 1 == n) {
            sum += ((vi)((vu)pairs << 16) >> 16) + ((vi)pairs >> 16);
            pairs = (vs){0};
        }
    }
    return sum;
}
