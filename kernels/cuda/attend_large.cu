/* TODO */
#include "kernels/cuda/common.cuh"
