#include "runtime/parts.h"

const ps_parts ps_linked_parts = {PS_CUDA_MODULE, PS_CHECKER, PS_IS_SIMULATED};
