planted_kernels = configure_file(input: '../unit.cpp.in', output: 'kernels.cu.cpp',
  configuration: {'SOURCE': 'tests/emulator/tests/kernels.cu'})
test('emulator',
  executable('test-emulator', 'main.cpp', 'api.cpp', 'streams.cpp', planted_kernels,
    dependencies: [emulator_dep, support_dep]),
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 300)
