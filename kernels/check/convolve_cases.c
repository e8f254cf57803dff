#include "kernels/check/cases.h"

void list_convolve_cases(case_list *list)
{
    (void)list; /* TODO */
}
