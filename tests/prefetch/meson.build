fake_kernel_dep = declare_dependency(dependencies: prefetch_dep,
  compile_args: '-DTWO_NODES="@0@"'.format(meson.current_source_dir() / 'two_nodes.xml'),
  link_args: ['-Wl,--wrap=hwloc_get_cpubind,--wrap=hwloc_set_cpubind',
    '-Wl,--wrap=hwloc_set_thread_cpubind,--wrap=hwloc_set_area_membind'])
unit_tests += [
  ['moving', files('test_moving.c'), prefetch_dep],
  ['topology', files('test_topology.c'), fake_kernel_dep],
]
