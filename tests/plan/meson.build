unit_tests += [
  ['host', files('test_host.c'), plan_dep],
  ['experts', files('test_experts.c'), plan_dep],
  ['plan', files('test_plan.c'), plan_dep],
]
