#include "fault.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace ps_emu
{

void fault(const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "emulator: %s\n", message);
    abort();
}

} // namespace ps_emu
