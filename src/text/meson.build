text_deps = [base_dep]
text_dep = declare_dependency(
  link_with: static_library('text', files('chain.c', 'candidates.c', 'sampler.c', 'stream.c'), dependencies: text_deps),
  dependencies: text_deps)
