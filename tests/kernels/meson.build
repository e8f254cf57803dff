check_kernels = executable('check-kernels', check_sources, check_case_sources,
  # Its tables leave out the fields that are false or zero.
  c_args: '-Wno-missing-field-initializers',
  dependencies: [support_dep, ref_dep, cpu_dep, cc.find_library('dl')])

kernel_env = {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}
foreach isa : ['portable', 'avx2', 'avx512']
  test('kernels-' + isa, check_kernels, args: ['--cpu', isa], env: kernel_env, timeout: 300)
endforeach
# The reference would take a minute over these under a sanitizer.
if get_option('b_sanitize') == 'none'
  test('kernels-wide', check_kernels, args: ['--cpu', 'best', '--wide'], env: kernel_env,
    timeout: 300)
endif

if host_machine.cpu_family() == 'x86_64'
  subdir('simulated')
endif

unit_tests += [
  ['cpu', files('test_cpu.c'), cpu_dep],
  ['ref', files('test_ref.c'), ref_dep],
  ['pool', files('test_pool.c'), cpu_dep],
]

if nvcc.found()
  subdir('emulated')
endif
