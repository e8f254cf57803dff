/* Gathers the __shared__ variables, known by the ABI tag that shim.h puts in their names. */
SECTIONS
{
    .cuda_shared (NOLOAD) : ALIGN(256)
    {
        HIDDEN(ps_emu_shared_start = .);
        *(.bss.*B11cuda_shared*)
        . = ALIGN(256);
        HIDDEN(ps_emu_shared_end = .);
    }
}
INSERT BEFORE .bss;
