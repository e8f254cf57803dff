/* The host's monotonic clock. */
#pragma once

double ps_clock_seconds(void);
