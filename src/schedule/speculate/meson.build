draft_libraries = [plan_dep, text_dep]
draft_dep = declare_dependency(
  link_with: static_library('draft', files('acceptance.c', 'trees.c', 'lookup.c', 'prices.c'),
    dependencies: draft_libraries),
  dependencies: draft_libraries)
