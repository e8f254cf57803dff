engine_libraries = [model_dep, plan_dep]
engine_dep = declare_dependency(
  link_with: static_library('engine',
    files('activations.c', 'block_attention.c', 'block_delta.c', 'block_output.c', 'blocks.c',
      'calibrate.c', 'calibrate_experts.c', 'calibrate_kv.c', 'carry.c', 'device_routing.c',
      'embed.c', 'engine.c', 'ferry.c', 'inputs.c', 'kept.c', 'kv.c', 'later.c', 'mixture.c',
      'pass.c', 'round.c', 'routing.c', 'runs.c', 'sizing.c', 'states.c', 'step.c', 'supply.c',
      'tally.c', 'windows.c'),
    dependencies: engine_libraries),
  dependencies: engine_libraries)
