plan_dep = declare_dependency(
  link_with: static_library('plan', files('cost.c', 'expert_cost.c', 'expert_homes.c', 'homes.c', 'host.c', 'host_files.c', 'kv_homes.c',
    'pass_size.c', 'plan.c', 'report.c', 'row_curve.c'),
    dependencies: prefetch_dep),
  dependencies: prefetch_dep)
