/* The pre-tokenizers, by llama.cpp's names. Each cuts where the model's own tokenizer does, also
 * where llama.cpp departs from that; tests/tokenizer/words.json holds them to it.
 *
 * Only single characters are ever repeated, so a match needs a fixed amount of stack, and no
 * pattern goes over a long run more than a few times. */
#include "text/tokenizer/pre.h"

#include <string.h>

#include "base/names.h"
#include "base/size.h"

/* clang-format off */

/* Unicode's White_Space. PCRE2's \s also takes U+180E. */
#define WHITE "\\t-\\r\\x{85}\\p{Z}"
#define SPACE "[" WHITE "]"
#define SYMBOL "[^" WHITE "\\p{L}\\p{N}]"
#define BEFORE_WORD "[^\\r\\n\\p{L}\\p{N}]?"

/* A run of white space leaves its last character to the word after it. */
#define SPACES SPACE "+(?![^" WHITE "])|" SPACE "+"
#define LINES_OR_SPACES SPACE "*[\\r\\n]+|" SPACES

#define CONTRACTION "'(?i:[stmd]|[rv]e|ll)"

#define GPT2 "'(?:[stmd]|[rv]e|ll)| ?\\p{L}+| ?\\p{N}+| ?" SYMBOL "+|" SPACES
#define GPT4(number, after_symbols) \
    CONTRACTION "|" BEFORE_WORD "\\p{L}+|" number "| ?" SYMBOL "+" after_symbols "|" LINES_OR_SPACES

/* Combining marks belong to their words. */
#define QWEN35 \
    CONTRACTION "|" BEFORE_WORD "[\\p{L}\\p{M}]+|\\p{N}| ?[^" WHITE "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" \
    LINES_OR_SPACES

/* Cuts camelCase. Marks, and letters without a case, count as both upper and lower. */
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CAMEL_WORD(upper, lower) \
    "(?:" BEFORE_WORD upper "*" lower "+|" BEFORE_WORD upper "+" lower "*)"
#define CAMEL(after_word, number) \
    CAMEL_WORD(UPPER, LOWER) after_word "|" number "| ?" SYMBOL "+[\\r\\n/]*|" LINES_OR_SPACES
#define O200K CAMEL("(?:" CONTRACTION ")?", "\\p{N}{1,3}")

/* The Han script. Since PCRE2 10.40, \p{Han} also takes the punctuation that is used with it. */
#define HAN \
    "\\x{2E80}-\\x{2FD5}\\x{3005}\\x{3007}\\x{3021}-\\x{3029}\\x{3038}-\\x{303B}\\x{3400}-\\x{4DBF}" \
    "\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAD9}\\x{16FE2}\\x{16FE3}\\x{16FF0}\\x{16FF1}\\x{20000}-\\x{323AF}"
#define LETTER_BUT(excluded) "[^\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}" excluded "]"

/* As O200K, but Han characters make words of their own. */
#define KIMI \
    "[" HAN "]+|" CAMEL_WORD(LETTER_BUT("\\p{Ll}" HAN), LETTER_BUT("\\p{Lu}\\p{Lt}" HAN)) \
    "(?:" CONTRACTION ")?|\\p{N}{1,3}| ?" SYMBOL "+[\\r\\n]*|" LINES_OR_SPACES

#define BLOOM " ?[^" WHITE "()|.,!?\\x{2026}\\x{3002}\\x{FF0C}\\x{3001}\\x{964}\\x{6D4}\\x{60C}]+"

#define DEEPSEEK_ASIAN "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+"

#define DEEPSEEK_PUNCTUATION \
    "!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}"

/* Most of the letters that have a case. */
#define DEEPSEEK_LETTERS \
    "A-Za-z\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}" \
    "\\x{1C4}-\\x{293}\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}" \
    "\\x{37F}\\x{386}\\x{388}-\\x{38A}\\x{38C}\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}" \
    "\\x{3F7}-\\x{481}\\x{48A}-\\x{52F}\\x{531}-\\x{556}\\x{10A0}-\\x{10C5}\\x{13A0}-\\x{13F5}" \
    "\\x{13F8}-\\x{13FD}\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}\\x{1D00}-\\x{1D2B}" \
    "\\x{1D6B}-\\x{1D77}\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}" \
    "\\x{1F20}-\\x{1F45}\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}" \
    "\\x{1F5F}-\\x{1F7D}\\x{1F80}-\\x{1FB4}\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}" \
    "\\x{1FC6}-\\x{1FCC}\\x{1FD0}-\\x{1FD3}\\x{1FD6}-\\x{1FDB}\\x{1FE0}-\\x{1FEC}" \
    "\\x{1FF2}-\\x{1FF4}\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}\\x{210A}-\\x{2113}\\x{2115}" \
    "\\x{2119}-\\x{211D}\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}\\x{212F}-\\x{2134}" \
    "\\x{2139}\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}" \
    "\\x{2C00}-\\x{2C7B}\\x{2C7E}-\\x{2CE4}\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}" \
    "\\x{A640}-\\x{A66D}\\x{A680}-\\x{A69B}\\x{A722}-\\x{A76F}\\x{A771}-\\x{A787}" \
    "\\x{A78B}-\\x{A78E}\\x{AB70}-\\x{ABBF}\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}" \
    "\\x{FF21}-\\x{FF3A}\\x{FF41}-\\x{FF5A}\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}" \
    "\\x{104D8}-\\x{104FB}\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}" \
    "\\x{1E900}-\\x{1E943}"

#define DEEPSEEK_V3 \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+" \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" LINES_OR_SPACES

const ps_pre ps_pre_table[] = {
    {.names = "default",
     .patterns = {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}},
    {.names = "gpt-2 phi-2 mpt olmo jais trillion granite-docling gigachat a.x-4.0 mellum exaone4",
     .patterns = {GPT2}},
    {.names = "falcon",
     .patterns = {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}},
    {.names = "starcoder smollm refact command-r codeshell exaone minerva-7b",
     .patterns = {"\\p{N}", GPT2}},
    {.names = "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2",
     .patterns = {GPT4("\\p{N}{1,3}", "[\\r\\n]*")}, .whole_words = true, .adds_bos = true},
    {.names = "glm4 glm5",
     .patterns = {GPT4("\\p{N}{1,3}", "[\\r\\n]*")}, .whole_words = true},
    {.names = "dbrx smaug-bpe chatglm-bpe",
     .patterns = {GPT4("\\p{N}{1,3}", "[\\r\\n]*")}},
    {.names = "qwen2 deepseek-r1-qwen",
     .patterns = {GPT4("\\p{N}", "[\\r\\n]*")}, .normalises = true},
    {.names = "stablelm2 megrez kormo hunyuan grok-2",
     .patterns = {GPT4("\\p{N}", "[\\r\\n]*")}},
    {.names = "qwen35",
     .patterns = {QWEN35}, .normalises = true},
    {.names = "seed-coder",
     .patterns = {GPT4("\\p{N}", "")}},
    {.names = "tekken pixtral",
     .patterns = {CAMEL("", "\\p{N}")}, .whole_words = true, .adds_bos = true},
    {.names = "gpt-4o llama4",
     .patterns = {O200K}, .whole_words = true},
    {.names = "kanana2 minimax-m2",
     .patterns = {O200K}},
    {.names = "kimi-k2",
     .patterns = {KIMI}, .whole_words = true},
    {.names = "bloom poro-chat gpt3-finnish",
     .patterns = {BLOOM}},
    {.names = "viking",
     .patterns = {BLOOM, "\\p{N}"}},
    {.names = "deepseek-coder",
     .patterns = {"[\\r\\n]", SPACE "?\\p{L}+", SPACE "?\\p{P}+", DEEPSEEK_ASIAN, "\\p{N}"}},
    /* Without (*SKIP), a run of spaces that is not at the end is tried from each of them. */
    {.names = "deepseek-llm",
     .patterns = {"[\\r\\n]", SPACE "?[" DEEPSEEK_LETTERS "]+", SPACE "?[" DEEPSEEK_PUNCTUATION "]+",
                  SPACE "+(*SKIP)\\z", DEEPSEEK_ASIAN, "\\p{N}+"}},
    {.names = "deepseek-v3 hunyuan-dense",
     .patterns = {"\\p{N}{1,3}", "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", DEEPSEEK_V3}},
};

/* clang-format on */

const size_t ps_pre_count = PS_COUNT(ps_pre_table);

const ps_pre *ps_pre_find(const char *name)
{
    for (size_t i = 0; i < ps_pre_count; i++)
        if (ps_name_is_listed(name, strlen(name), ps_pre_table[i].names))
            return &ps_pre_table[i];
    return NULL;
}
