/* Names the files that people take for GGUF models. */
#include "model/gguf/header.h"

#include <string.h>

#include "base/bom.h"
#include "base/size.h"

#define LEGACY(format)                                                                             \
    "it is in the legacy " format " format, which GGUF replaced; download a GGUF of the model"
#define PYTORCH                                                                                    \
    "not a GGUF file; download a GGUF of the model, or its safetensors checkpoint for "            \
    "`penstock import`"

static const struct {
    const char *start;
    bool is_text; /* so white space or a byte order mark may come first */
    ps_status status;
    const char *advice;
} signatures[] = {
    {"lmgg", false, PS_UNSUPPORTED, LEGACY("GGML")},
    {"fmgg", false, PS_UNSUPPORTED, LEGACY("GGMF (GGML)")},
    {"tjgg", false, PS_UNSUPPORTED, LEGACY("GGJT (GGML)")},
    {"ccgg", false, PS_UNSUPPORTED, LEGACY("GGCC")},
    {"PWRI", false, PS_UNSUPPORTED,
     "it is a PowerInfer file, whose sparse layout only PowerInfer runs; download a standard "
     "GGUF of the model"},
    {"PK\3\4", false, PS_BAD_INPUT, "it is a zip archive or a PyTorch checkpoint, " PYTORCH},
    {"\x80\2", false, PS_BAD_INPUT, "it is a PyTorch checkpoint (a pickle), " PYTORCH},
    {"version https://git-lfs", true, PS_BAD_INPUT,
     "it is a Git LFS pointer, not the model; run `git lfs pull` in its repository, or use "
     "`penstock pull`"},
    {"<", true, PS_BAD_INPUT,
     "it is an HTML page, not the model; download the file itself (its link has /resolve/, not "
     "/blob/), or use `penstock pull`"},
    {"{", true, PS_BAD_INPUT,
     "it is JSON text, not the model; if a download gave it, read it for the server's error and "
     "download the model again"},
};

static bool starts_with(const char *bytes, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static size_t blank_length(const char *bytes, size_t length)
{
    size_t n = ps_bom_length(bytes, length);
    while (n < length && bytes[n] && strchr(" \t\r\n", bytes[n]))
        n++;
    return n;
}

/* A 64-bit length, whose first byte can be any signature's, and then a JSON object. */
static bool is_safetensors(const char *bytes, size_t length)
{
    return length > 9 && memcmp(bytes + 4, "\0\0\0\0{", 5) == 0;
}

static bool is_all_zero(const char *bytes, size_t length)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0;
}

ps_status ps_gguf_refuse_foreign(const char *name, const char *start, size_t length, ps_error *err)
{
    if (length == 0)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: the file is empty; check for free disk space, and download it again",
                       name);
    if (is_safetensors(start, length))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it is a safetensors file, not a GGUF file; name the folder that holds "
                       "it and its config.json, or convert that with `penstock import`",
                       name);
    const size_t blank = blank_length(start, length);
    for (size_t i = 0; i < PS_COUNT(signatures); i++) {
        const size_t skip = signatures[i].is_text ? blank : 0;
        if (starts_with(start + skip, length - skip, signatures[i].start))
            return ps_fail(err, signatures[i].status, "%s: %s", name, signatures[i].advice);
    }
    if (is_all_zero(start, length))
        return ps_fail(err, PS_BAD_INPUT,
                       "%s: it starts with zeros, as an unfinished download does; let the download "
                       "finish, or start it again",
                       name);
    return ps_fail(err, PS_BAD_INPUT,
                   "%s: it is not a GGUF file (it does not start with \"GGUF\"); check the path, "
                   "or download the model again",
                   name);
}
