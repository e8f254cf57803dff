#include "tests/engine/rig.h"

#include "tests/support/unit.h"

#include <stdio.h>
#include <unistd.h>

#include "base/random.h"
#include "kernels/cpu/cpu.h"
#include "tests/model/gguf_bytes.h"

static void write_model(int fd, const char *arch_name)
{
    static const struct {
        const char *name;
        uint32_t value;
    } counts[] = {
        {"block_count", RIG_LAYERS},     {"context_length", RIG_CONTEXT},
        {"embedding_length", RIG_WIDTH}, {"feed_forward_length", RIG_WIDTH},
        {"attention.head_count", 2},
    };
    const ps_arch *arch;
    ps_error err;
    assert_ok(ps_arch_find(&arch, arch_name, "", &err));
    static gguf_bytes b;
    put_start(&b);
    put_string_key(&b, "general.architecture", arch_name);
    char name[64];
    for (size_t i = 0; i < PS_COUNT(counts); i++) {
        snprintf(name, sizeof name, "%s.%s", arch_name, counts[i].name);
        put_u32_key(&b, name, counts[i].value);
    }
    snprintf(name, sizeof name, "%s.attention.layer_norm_%sepsilon", arch_name,
             arch->layer_norm ? "" : "rms_");
    put_key(&b, name, PS_GGUF_F32);
    put_bytes(&b, &(float){1e-5F}, sizeof(float));

    put_tensor(&b, "token_embd.weight", PS_F32, RIG_WIDTH, RIG_VOCAB, 0);
    size_t bytes = sizeof(float) * RIG_WIDTH * RIG_VOCAB;
    for (uint32_t layer = 0; layer <= RIG_LAYERS; layer++) {
        for (ps_role role = 0; role < PS_ROLES; role++) {
            const bool is_output = ps_roles[role].block == PS_BLOCK_OUTPUT;
            if (!(arch->required & PS_ROLE(role)) || is_output != (layer == RIG_LAYERS))
                continue;
            const int skip = snprintf(name, sizeof name, "blk.%u.", layer);
            snprintf(name + (is_output ? 0 : skip), 32, "%s.weight", ps_roles[role].name);
            const size_t n_rows = ps_roles[role].n_in == PS_DIM_ONE ? 1
                                  : is_output                       ? RIG_VOCAB
                                                                    : RIG_WIDTH;
            put_tensor(&b, name, PS_F32, RIG_WIDTH, n_rows, bytes);
            bytes += sizeof(float) * RIG_WIDTH * n_rows;
        }
    }
    ps_random random = {1};
    for (size_t at = put_data(&b, bytes); at < b.length; at += sizeof(float))
        memcpy(b.bytes + at, &(float){(float)(1.5 * ps_random_unit(&random) - 0.75)},
               sizeof(float));
    assert_int_equal(write(fd, b.bytes, b.length), b.length);
}

void rig_open(rig *r, const char *arch, ps_device *gpu, ps_mode mode, ps_workload workload)
{
    *r = (rig){.path = "/tmp/rig-XXXXXX"};
    const int fd = mkstemp(r->path);
    write_model(fd, arch);
    close(fd);
    ps_error err;
    assert_ok(ps_gguf_open(&r->gguf, r->path, &err));
    assert_ok(ps_model_create(&r->model, r->gguf, &err));
    assert_ok(ps_cpu_open(&r->cpu, 2, NULL, &err));
    assert_ok(ps_topology_open(&r->topology, "", NULL, &err));
    const ps_sizing_request request = {r->model, gpu ? gpu : r->cpu, gpu ? r->cpu : NULL,
                                       mode,     workload,           0};
    assert_ok(ps_sizing_create(&r->sizing, &request, &err));
}

void rig_load(rig *r, ps_device *gpu, const ps_limits *limits, ps_profile profile)
{
    ps_error err;
    assert_ok(ps_plan_make(&r->plan, &r->sizing->sizes, limits, &err));
    const ps_engine_config config = {
        .model = r->model,
        .device = gpu ? gpu : r->cpu,
        .cpu = gpu ? r->cpu : NULL,
        .topology = r->topology,
        .sizing = r->sizing,
        .plan = &r->plan,
        .profile = profile,
    };
    assert_ok(ps_engine_create(&r->engine, &config, &err));
}

void rig_close(rig *r)
{
    ps_engine_destroy(r->engine);
    ps_plan_free(&r->plan);
    free(r->sizing);
    ps_topology_close(r->topology);
    r->cpu->api->close(r->cpu);
    ps_model_destroy(r->model);
    ps_gguf_close(r->gguf);
    unlink(r->path);
}
