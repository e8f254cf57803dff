plan_sources = files('cost.c', 'expert_cost.c', 'expert_homes.c', 'homes.c', 'host.c',
  'host_files.c', 'kv_homes.c', 'pass_size.c', 'plan.c', 'policy.c', 'report.c', 'row_curve.c',
  'sizing.c')
plan_dep = declare_dependency(
  link_with: static_library('plan', plan_sources, dependencies: forward_dep),
  dependencies: forward_dep)
