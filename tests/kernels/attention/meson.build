# The emulated module's own objects, linked into the test so that meter.cpp can watch its kernels.
if is_disabler(emulated_module)
  subdir_done()
endif

meter_link_args = []
foreach symbol : ['_ZN6ps_emu10run_kernelERKNS_6KernelE',
                  '_ZN6ps_emu14multiply_tilesERKNS_11TileProductE']
  meter_link_args += '-Wl,--wrap=' + symbol
endforeach
test('attention-work',
  executable('test-attention-work', 'test_work.c', 'meter.cpp',
    objects: emulated_module.extract_objects(emulated_kernels, cuda_host_sources),
    c_args: '-Wno-missing-field-initializers', link_args: meter_link_args,
    gnu_symbol_visibility: 'hidden',
    link_with: check_library, dependencies: [emulator_dep, support_dep, check_needs]),
  env: kernel_env + {'CUDA_VISIBLE_DEVICES': '0'}, timeout: 300)

# Each path by itself. With all of them taken, the first hides the others from many cases.
foreach path : ['attend-tensor', 'attend-rows']
  test('kernels-emulated-' + path, check_kernels,
    args: ['--module', emulated_module, '--paths', path, 'attend/'],
    env: {'PENSTOCK_EMU_ORDER': 'compute-first', 'CUDA_VISIBLE_DEVICES': '0'}, timeout: 300)
endforeach
