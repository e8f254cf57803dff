#include "runtime/selftest/build_id.h"

#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

typedef struct {
    uintptr_t address;
    ps_build_id id;
} search;

static void read_notes(ps_build_id *id, const uint8_t *notes, size_t bytes, size_t alignment)
{
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= bytes;) {
        ElfW(Nhdr) note;
        memcpy(&note, notes + at, sizeof note);
        const size_t name = at + sizeof note, value = ps_round_up(name + note.n_namesz, alignment);
        at = ps_round_up(value + note.n_descsz, alignment);
        if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof ELF_NOTE_GNU ||
            memcmp(notes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) != 0)
            continue;
        for (size_t i = 0; i < PS_MIN(note.n_descsz, sizeof id->text / 2); i++)
            snprintf(id->text + 2 * i, 3, "%02x", notes[value + i]);
    }
}

static int visit(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    search *s = context;
    const ElfW(Phdr) *const end = object->dlpi_phdr + object->dlpi_phnum;
    bool is_it = false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < end; part++)
        is_it |= part->p_type == PT_LOAD &&
                 s->address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; is_it && part < end; part++)
        if (part->p_type == PT_NOTE)
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers */
            read_notes(&s->id, (const uint8_t *)(object->dlpi_addr + part->p_vaddr), part->p_memsz,
                       PS_MAX(part->p_align, 4));
    return is_it;
}

ps_build_id ps_build_id_at(const void *address)
{
    search s = {.address = (uintptr_t)address};
    dl_iterate_phdr(visit, &s);
    return s.id;
}
