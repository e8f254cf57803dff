ref_sources = files('activate.c', 'attend.c', 'matmul.c', 'norm.c', 'ref.c', 'rope.c')
ref_dep = declare_dependency(
  link_with: static_library('ref', ref_sources, dependencies: base_dep),
  dependencies: base_dep)
