#include "kernels/check/cases.h"

void list_index_cases(case_list *list)
{
    (void)list; /* TODO */
}
