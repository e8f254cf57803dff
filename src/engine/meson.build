engine_sources = files('calibrate/experts.c', 'calibrate/kv_cache.c', 'calibrate/weights.c',
  'deferred_logits.c', 'engine.c', 'executor.c', 'experts/device_routing.c', 'experts/experts.c',
  'experts/round.c', 'kv_cache.c', 'memory.c', 'pass.c', 'stats.c', 'swapper.c', 'weight_loader.c')
engine_dep = declare_dependency(
  link_with: static_library('engine', engine_sources, dependencies: plan_dep),
  dependencies: plan_dep)
