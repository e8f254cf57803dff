/* The memory of the GPU, and the RAM that is pinned for it. */
