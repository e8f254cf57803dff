unit_tests += [['pages', files('test_pages.c'), schedule_dep]]
jobs_dep = declare_dependency(dependencies: [rig_dep, schedule_dep],
  link_with: static_library('jobs', 'jobs.c', dependencies: [rig_dep, schedule_dep]))
unit_tests += [['scheduler', files('test_scheduler.c'), jobs_dep]]

if nvcc.found()
  homes = executable('test-homes', 'test_homes.c',
    c_args: '-DEMULATED_MODULE="@0@"'.format(emulated_module.full_path()),
    dependencies: [support_dep, jobs_dep, cc.find_library('dl')], link_depends: emulated_module)
  foreach order : emulator_orders
    test('homes-' + order, homes, env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP',
      'PENSTOCK_EMU_ORDER': order}, timeout: 300)
  endforeach
endif
