page_needs = [base_dep, libm]
page_sources = files('axis.c', 'bars.c', 'figure.c', 'lines.c', 'markup.c', 'page.c')
page_dep = declare_dependency(
  link_with: static_library('page', page_sources, dependencies: page_needs),
  dependencies: page_needs)
