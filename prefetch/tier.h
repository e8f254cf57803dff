/* Where bytes can be, from the nearest to the GPU to the farthest. */
#pragma once

typedef enum { PS_VRAM, PS_RAM, PS_DISK, PS_TIERS } ps_tier;

/* VRAM and RAM: the length of an array that has no entry for the disk. */
#define PS_MEMORY_TIERS PS_DISK
