fake_kernel_dep = declare_dependency(dependencies: prefetch_dep,
  compile_args: '-DTWO_NODES="@0@"'.format(meson.current_source_dir() / 'two_nodes.xml'),
  link_args: ['-Wl,--wrap=hwloc_get_cpubind,--wrap=hwloc_set_cpubind',
    '-Wl,--wrap=hwloc_set_thread_cpubind,--wrap=hwloc_set_area_membind'])
unit_tests += [
  ['moving', files('test_moving.c'), prefetch_dep],
  ['roster', files('test_roster.c'), prefetch_dep],
  ['staging', files('test_staging.c'), prefetch_dep],
  ['topology', files('test_topology.c'), fake_kernel_dep],
]

if nvcc.found()
  depot = executable('test-depot', 'test_depot.c',
    c_args: '-DEMULATED_MODULE="@0@"'.format(emulated_module.full_path()),
    dependencies: [support_dep, prefetch_dep, cc.find_library('dl')], link_depends: emulated_module)
  foreach order : emulator_orders
    test('depot-' + order, depot, env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP',
      'PENSTOCK_EMU_ORDER': order}, timeout: 300)
  endforeach
else
  unit_tests += [['depot', files('test_depot.c'), prefetch_dep]]
endif
