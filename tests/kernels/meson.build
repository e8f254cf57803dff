check_kernels = executable('check-kernels', dependencies: check_dep)

kernel_env = {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}
foreach isa : ['portable', 'avx2', 'avx512']
  test('kernels-' + isa, check_kernels, args: ['--cpu', isa], env: kernel_env, timeout: 300)
endforeach
test('kernels-wide', check_kernels, args: ['--cpu', 'best', '--wide'], env: kernel_env,
  timeout: 900)

if host_machine.cpu_family() == 'x86_64'
  subdir('simulated')
endif

unit_tests += [
  ['cpu', files('test_cpu.c'), cpu_dep],
  ['ref', files('test_ref.c'), ref_dep],
  ['pool', files('test_pool.c'), cpu_dep],
]

if nvcc.found()
  configure_file(input: 'check-emulated.sh', output: 'check-emulated', copy: true)
  subdir('emulated')
  subdir('attention')
  # The plain twins, and the path that a card falls back on without int8 tensor cores.
  foreach row : [['plain', '86', ['none']], ['dp4a', '75', ['dp4a', '/in=']]]
    test('kernels-emulated-' + row[0], check_kernels,
      args: ['--module', emulated_module, '--paths', row[2]],
      env: {'PENSTOCK_EMU_ARCH': row[1], 'CUDA_VISIBLE_DEVICES': '0'}, timeout: 300)
  endforeach
endif
