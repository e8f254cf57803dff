/* How the emulator reports a bug in the program that it runs. */
#pragma once

namespace ps_emu
{

/* Prints "emulator: MESSAGE" and aborts: an error code could be ignored, or even expected. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char *format, ...);

} // namespace ps_emu
