/* Unicode's composed normal form, which Qwen's tokenizers give their text first. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { PS_NFC_CLUSTER_BYTES = 1024 }; /* the most that one cluster's normal form can have */

/* The bytes of a text's first cluster: a character and its marks, which are normalised together. */
size_t ps_nfc_cluster_length(const char *text, size_t length);

/* Returns the length of the normal form, and writes it unless `out` is NULL. Bytes that are not
 * UTF-8 stay as they are. *differs says whether it is another text. */
size_t ps_nfc_write(char *out, const char *text, size_t length, bool *differs);
