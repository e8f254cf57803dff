/* Reads tokenizer.model, SentencePiece's protobuf. The fields used:
 *
 *     1 piece (repeated)   1 text, 2 score, 3 type
 *     2 trainer_spec       3 model_type, 35 byte_fallback
 *     3 normalizer_spec    3 add_dummy_prefix
 */
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/infile.h"
#include "tools/import/vocab.h"

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
enum { MODEL_TYPE_BPE = 2 };

typedef struct {
    const uint8_t *at, *end;
} span;

typedef struct {
    uint64_t number;
    uint64_t value; /* of a varint or a fixed32 */
    span bytes;
} field;

static bool read_varint(span *s, uint64_t *out)
{
    *out = 0;
    for (unsigned shift = 0; shift < 64 && s->at < s->end; shift += 7) {
        *out |= (uint64_t)(*s->at & 0x7F) << shift;
        if (*s->at++ < 0x80)
            return true;
    }
    return false;
}

static bool read_field(span *s, field *out)
{
    uint64_t tag, length;
    if (!read_varint(s, &tag))
        return false;
    *out = (field){.number = tag >> 3, .bytes = {s->at, s->at}};
    const unsigned wire = tag & 7;
    if (wire == VARINT)
        return read_varint(s, &out->value);
    if (wire == FIXED32 || wire == FIXED64)
        length = wire == FIXED32 ? 4 : 8;
    else if (wire != BYTES || !read_varint(s, &length))
        return false;
    if (length > (uint64_t)(s->end - s->at))
        return false;
    if (wire == FIXED32)
        memcpy(&out->value, s->at, 4);
    out->bytes = (span){s->at, s->at + length};
    s->at += length;
    return true;
}

static field find_field(span message, uint64_t number, uint64_t fallback)
{
    for (field f; read_field(&message, &f);)
        if (f.number == number)
            return f;
    return (field){number, fallback, {message.end, message.end}};
}

static ps_status read_piece(ps_import_vocab *vocab, uint32_t id, span piece, ps_error *err)
{
    const span text = find_field(piece, 1, 0).bytes;
    const uint64_t type = find_field(piece, 3, PS_IMPORT_NORMAL).value;
    PS_TRY(ps_import_vocab_set(vocab, id, (const char *)text.at, (size_t)(text.end - text.at),
                               type && type <= PS_IMPORT_BYTE ? type : PS_IMPORT_NORMAL, err));
    vocab->tokens[id].score = ps_float_from_bits((uint32_t)find_field(piece, 2, 0).value);
    return PS_OK;
}

static ps_status read_model(ps_import_vocab *vocab, span model, const char *path, ps_error *err)
{
    uint32_t n_pieces = 0;
    span trainer = {0}, normalizer = {0};
    bool sound = true;
    for (field f; model.at < model.end && (sound = read_field(&model, &f));) {
        if (f.number == 1)
            PS_TRY(read_piece(vocab, n_pieces++, f.bytes, err));
        else if (f.number == 2)
            trainer = f.bytes;
        else if (f.number == 3)
            normalizer = f.bytes;
    }
    if (!sound || n_pieces == 0 || !trainer.at)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s is truncated, or is not a SentencePiece model: download it again", path);
    if (find_field(trainer, 3, 0).value != MODEL_TYPE_BPE || !find_field(trainer, 35, 0).value)
        return ps_fail(err, PS_UNSUPPORTED,
                       "%s is not BPE with byte_fallback, the one kind of SentencePiece model that "
                       "penstock runs",
                       path);
    vocab->add_space_prefix = find_field(normalizer, 3, true).value;
    vocab->add_bos = true; /* as Llama's tokenizer does unless told otherwise */
    return PS_OK;
}

ps_status ps_import_vocab_read_proto(ps_import_vocab *vocab, const char *path, ps_error *err)
{
    char *data;
    size_t length;
    PS_TRY(ps_infile_load(&data, &length, path, err));
    const uint8_t *start = (const uint8_t *)data;
    const ps_status status = read_model(vocab, (span){start, start + length}, path, err);
    free(data);
    return status;
}
