#include "kernels/check/cases.h"

void list_head_matmul_cases(case_list *list)
{
    (void)list; /* TODO */
}
