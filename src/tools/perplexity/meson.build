perplexity_sources = files('perplexity.c')
perplexity_needs = [runtime_dep]
perplexity_dep = declare_dependency(
  link_with: static_library('perplexity', perplexity_sources,
    dependencies: perplexity_needs),
  dependencies: perplexity_needs)
