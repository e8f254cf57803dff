/* A model of llama.cpp, for forecast.c. */
#pragma once

#include "tools/forecast/forecast.h"

/* Layers that the user asked for are still predicted up to this many times the VRAM, since our
 * estimate of what fits may be the thing that is wrong. */
#define PS_VRAM_DOUBT 1.25

/* Given the prediction's sizes and limits, sets its plan, peer, can_run and remark. */
void ps_peer_place(ps_prediction *prediction, const ps_scenario *scenario);

/* Of at most plan.pass_rows rows. */
ps_cost ps_peer_pass(const ps_prediction *prediction, ps_pass_load load);
