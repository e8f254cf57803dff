forward_sources = files('activations.c', 'attention.c', 'blocks.c', 'delta.c', 'embed.c', 'ffn.c',
  'inputs/describe.c', 'inputs/runs.c', 'inputs/states.c', 'inputs/windows.c', 'kv_layout.c',
  'moe.c', 'mtp.c', 'output.c', 'routing.c', 'step.c')
forward_dep = declare_dependency(
  link_with: static_library('forward', forward_sources, dependencies: model_dep),
  dependencies: model_dep)
