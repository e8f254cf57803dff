/* Gives each block __shared__ variables filled with 0xFF.
 *
 * They are static variables, which shared_memory.ld gathers in one region. Refilling every
 * kernel's for every block would take longer than the blocks, so a launch refills only the parts
 * that its first block wrote. */
#pragma once

#include <vector>

namespace ps_emu
{

class SharedMemory
{
  public:
    SharedMemory(); /* for one launch */
    void refill();  /* after each block */

  private:
    std::vector<char *> written;
    bool surveyed = false;
};

} // namespace ps_emu
