
executable('show-outlines', 'show_outlines.c', dependencies: cli_dep)
outline_test = executable('test-outline', 'test_outline.c', 'headers.c',
  c_args: nvcc.found() ? '-DEMULATED_MODULE="@0@"'.format(emulated_module.full_path()) : [],
  dependencies: [support_dep, forecast_dep, cpu_dep, gguf_bytes_dep, cc.find_library('dl')],
  link_depends: nvcc.found() ? emulated_module : [])
test('outline', outline_test, env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 300)
unit_tests += [
  ['machine', files('test_machine.c'), forecast_dep],
  ['yield', files('test_yield.c'), forecast_dep],
  ['forecast', files('test_forecast.c'), forecast_dep],
]
