/* The decoders of the types that have codebooks, for the table in quant.c. */
#pragma once

typedef void ps_decode_fn(float *out, const void *block);

ps_decode_fn ps_decode_iq4_nl, ps_decode_iq4_xs, ps_decode_mxfp4, ps_decode_nvfp4,
    ps_decode_iq3_xxs, ps_decode_iq3_s, ps_decode_iq2_xxs, ps_decode_iq2_xs, ps_decode_iq2_s,
    ps_decode_iq1_s, ps_decode_iq1_m;
