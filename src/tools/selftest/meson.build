selftest_tool_sources = files('model.c', 'report.c', 'selftest.c')
selftest_tool_needs = [runtime_dep]
selftest_tool_dep = declare_dependency(
  link_with: static_library('selftest-tool', selftest_tool_sources,
    dependencies: selftest_tool_needs),
  dependencies: selftest_tool_needs)
