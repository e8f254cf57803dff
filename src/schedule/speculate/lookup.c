#include "schedule/speculate/lookup.h"

#include "base/size.h"

enum { LONGEST_MATCH = 24, MOST_MATCHES = 4 };

static const struct {
    uint32_t least;
    double usual_chance;
} classes[PS_MATCH_CLASSES] = {{1, 0.1}, {2, 0.25}, {3, 0.4}, {4, 0.55}, {6, 0.7}, {12, 0.85}};

/* The usual chances count as this many draft tokens, and the record as at most that many. */
static const double prior_tokens = 4, most_tokens = 64;

static const double least_path_chance = 0.004;

typedef struct {
    uint32_t next; /* the place of the token that followed */
    uint32_t length;
} match;

ps_lookup ps_lookup_start(void)
{
    ps_lookup lookup;
    for (int i = 0; i < PS_MATCH_CLASSES; i++) {
        lookup.n_right[i] = prior_tokens * classes[i].usual_chance;
        lookup.n_made[i] = prior_tokens;
    }
    return lookup;
}

static int class_of(uint32_t length)
{
    int i = PS_MATCH_CLASSES - 1;
    while (length < classes[i].least)
        i--;
    return i;
}

/* Keeps the longest for each token that follows, and among equals the first to come. */
static uint32_t add_match(match *matches, uint32_t count, match found, const int32_t *tokens)
{
    uint32_t place = 0;
    while (place < count && tokens[matches[place].next] != tokens[found.next])
        place++;
    if (place == count && count < MOST_MATCHES)
        count++;
    else if (matches[place = PS_MIN(place, count - 1)].length >= found.length)
        return count;
    for (; place && matches[place - 1].length < found.length; place--)
        matches[place] = matches[place - 1];
    matches[place] = found;
    return count;
}

/* From the latest back. A plain scan costs little beside attending to the same tokens. */
static uint32_t find_matches(match *matches, const int32_t *tokens, uint32_t length)
{
    uint32_t count = 0;
    for (uint32_t next = length - 1; next && !(count && matches[0].length == LONGEST_MATCH);
         next--) {
        uint32_t n = 0;
        while (n < PS_MIN(next, LONGEST_MATCH) && tokens[next - 1 - n] == tokens[length - 1 - n])
            n++;
        if (n)
            count = add_match(matches, count, (match){next, n}, tokens);
    }
    return count;
}

static double chance_of(const ps_lookup *lookup, uint32_t length)
{
    return lookup->n_right[class_of(length)] / lookup->n_made[class_of(length)];
}

void ps_lookup_grow(const ps_lookup *lookup, ps_trees *trees, int32_t root, const int32_t *tokens,
                    uint32_t length, uint32_t depth)
{
    match matches[MOST_MATCHES];
    const uint32_t count = find_matches(matches, tokens, length);
    double unclaimed = 1;
    for (const match *m = matches; m < matches + count; m++) {
        double chance = unclaimed * chance_of(lookup, m->length);
        unclaimed -= chance;
        /* A copy that reaches the end goes on with what it has just copied. */
        for (int32_t node = root, i = 0;
             node != PS_NO_NODE && (uint32_t)i < depth &&
             trees->nodes[node].path_chance * chance >= least_path_chance;
             i++) {
            node =
                ps_trees_add_child(trees, node, tokens[m->next + i % (length - m->next)], chance);
            if (node != PS_NO_NODE)
                trees->nodes[node].repeat_chance = chance;
            chance = chance_of(lookup, m->length + i + 1);
        }
    }
}

void ps_lookup_learn(ps_lookup *lookup, const int32_t *tokens, uint32_t length)
{
    match matches[MOST_MATCHES];
    if (!find_matches(matches, tokens, length - 1))
        return;
    const int i = class_of(matches[0].length);
    const double kept = PS_MIN((most_tokens - 1) / lookup->n_made[i], 1);
    lookup->n_right[i] =
        kept * lookup->n_right[i] + (tokens[matches[0].next] == tokens[length - 1]);
    lookup->n_made[i] = kept * lookup->n_made[i] + 1;
}
