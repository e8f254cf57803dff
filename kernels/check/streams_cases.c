#include "kernels/check/cases.h"

void list_streams_cases(case_list *list)
{
    (void)list; /* TODO */
}
