# The shipped AVX-512 source once more, against SIMDe, so that it is checked on any processor.
cc.has_header('simde/x86/avx512.h', required: true)
simulated_avx512 = static_library('avx512-simulated', cpu_kernel_sources,
  c_args: ['-DPS_AVX512', '-DPS_UNSPECIALISED', '-O1', '-Wno-psabi',
           '-include', 'tests/kernels/simulated/intrinsics.h'],
  override_options: ['unity=on', 'unity_size=99'], # SIMDe is slow to read: do it once
  dependencies: base_dep)
test('kernels-avx512-simulated', check_kernels,
  args: ['--module', shared_module('avx512-simulated', 'module.c', cpu_device_sources,
                                   link_with: simulated_avx512, dependencies: base_dep)],
  env: kernel_env, timeout: 300)
