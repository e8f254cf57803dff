ref_sources = files(
  'activate.c', 'attend.c', 'combine.c', 'delta.c', 'gather.c', 'matmul.c', 'move.c', 'norm.c',
  'pages.c', 'ref.c', 'rope.c', 'route.c', 'logprobs.c')
ref_dep = declare_dependency(
  link_with: static_library('ref', ref_sources, dependencies: base_dep),
  dependencies: base_dep)
