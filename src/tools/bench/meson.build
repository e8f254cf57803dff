bench_tool_sources = files('bench.c', 'columns.c', 'lists.c', 'measure.c', 'page.c', 'peer.c',
  'result.c', 'text.c', 'write.c')
bench_tool_needs = [runtime_dep, forecast_dep, page_dep]
bench_tool_dep = declare_dependency(
  link_with: static_library('bench-tool', bench_tool_sources, dependencies: bench_tool_needs),
  dependencies: bench_tool_needs)
