engine_libraries = [model_dep, plan_dep, tokenizer_dep, text_dep]
engine_dep = declare_dependency(
  link_with: static_library('engine',
    files('activations.c', 'blocks.c', 'calibrate.c', 'carry.c', 'embed.c', 'engine.c', 'generate.c',
      'inputs.c', 'kv.c', 'pass.c', 'sizing.c', 'supply.c'),
    dependencies: engine_libraries),
  dependencies: engine_libraries)
