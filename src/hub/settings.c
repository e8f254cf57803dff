#include "hub/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bom.h"
#include "base/size.h"

enum { DEFAULT_STALL_SECONDS = 30 };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool ps_hub_settings_offline(void)
{
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = variable("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < PS_COUNT(yes); i++)
        if (strcasecmp(value, yes[i]) == 0)
            return true;
    return false;
}

/* The path in the variable `own`, else `leaf` in Hugging Face's home. False if there is none. */
static bool locate(char path[PATH_MAX], const char *own, const char *leaf)
{
    const struct {
        const char *variable, *below, *leaf;
    } places[] = {
        {own, "", ""},
        {"HF_HOME", "/", leaf},
        {"XDG_CACHE_HOME", "/huggingface/", leaf},
        {"HOME", "/.cache/huggingface/", leaf},
    };
    for (size_t i = 0; i < PS_COUNT(places); i++) {
        const char *value = variable(places[i].variable), *home = variable("HOME");
        if (!value)
            continue;
        /* A tilde arrives unexpanded from quotes, .env files and service units. */
        const bool has_tilde = home && value[0] == '~' && (value[1] == '/' || !value[1]);
        return snprintf(path, PATH_MAX, "%s%s%s%s", has_tilde ? home : "", value + has_tilde,
                        places[i].below, places[i].leaf) < PATH_MAX;
    }
    return false;
}

ps_status ps_hub_settings_cache(char folder[PATH_MAX], ps_error *err)
{
    if (!locate(folder, "HF_HUB_CACHE", "hub"))
        return ps_fail(err, PS_IO, "there is no folder to keep models in: set HF_HOME to one");
    return PS_OK;
}

static ps_status set_token(ps_hub_network *network, const char *text, size_t length,
                           const char *source, ps_error *err)
{
    const char *end = text + length;
    text += ps_bom_length(text, length);
    while (text < end && isspace((unsigned char)*text))
        text++;
    while (text < end && isspace((unsigned char)end[-1]))
        end--;
    bool is_token = length < sizeof network->token;
    for (const char *c = text; c < end; c++)
        is_token = is_token && *c > ' ' && *c <= '~';
    if (!is_token)
        return ps_fail(err, PS_BAD_INPUT,
                       "%s must hold an access token (hf_...) and nothing else, in plain ASCII",
                       source);
    memcpy(network->token, text, (size_t)(end - text));
    return PS_OK;
}

static ps_status read_token(ps_hub_network *network, ps_error *err)
{
    const char *given = variable("HF_TOKEN");
    if (given)
        return set_token(network, given, strlen(given), "HF_TOKEN", err);
    char path[PATH_MAX], text[sizeof network->token];
    if (!locate(path, "HF_TOKEN_PATH", "token"))
        return PS_OK;
    /* In a shared home it may be someone else's, and public models need none. */
    FILE *file = fopen(path, "re");
    if (!file)
        return PS_OK;
    const size_t length = fread(text, 1, sizeof text, file);
    fclose(file);
    return set_token(network, text, length, path, err);
}

ps_status ps_hub_settings_network(ps_hub_network *network, ps_error *err)
{
    *network = (ps_hub_network){.ca_bundle = variable("CURL_CA_BUNDLE")};
    if (!network->ca_bundle)
        network->ca_bundle = variable("SSL_CERT_FILE");

    const char *timeout = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    const double seconds = timeout ? strtod(timeout, NULL) : 0;
    network->stall_seconds = seconds > 0 ? seconds : DEFAULT_STALL_SECONDS;

    const char *endpoint = variable("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    if (length >= sizeof network->endpoint ||
        (strncasecmp(endpoint, "https://", 8) != 0 && strncasecmp(endpoint, "http://", 7) != 0))
        return ps_fail(err, PS_BAD_INPUT,
                       "HF_ENDPOINT must be an address such as https://huggingface.co");
    while (endpoint[length - 1] == '/')
        length--;
    memcpy(network->endpoint, endpoint, length);
    return read_token(network, err);
}
