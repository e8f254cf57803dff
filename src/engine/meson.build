engine_libraries = [model_dep, plan_dep]
engine_dep = declare_dependency(
  link_with: static_library('engine',
    files('activations.c', 'block_attention.c', 'block_delta.c', 'block_output.c', 'blocks.c',
      'calibrate.c', 'calibrate_experts.c', 'calibrate_kv.c', 'device_routing.c',
      'embed.c', 'engine.c', 'swapper.c', 'inputs.c', 'kv_layout.c', 'kv_cache.c', 'deferred_logits.c', 'moe.c',
      'pass.c', 'round.c', 'routing.c', 'runs.c', 'sizing.c', 'states.c', 'step.c', 'weight_loader.c',
      'stats.c', 'windows.c'),
    dependencies: engine_libraries),
  dependencies: engine_libraries)
