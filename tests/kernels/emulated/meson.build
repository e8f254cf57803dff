# The shipped CUDA kernels, on the emulator. Each row is [name, settings, arguments].
emulated_runs = [
  ['copy-first', {'PENSTOCK_EMU_ORDER': 'copy-first'}, []],
  ['compute-first', {'PENSTOCK_EMU_ORDER': 'compute-first'}, []],
  ['turing', {'PENSTOCK_EMU_ORDER': 'seed:1', 'PENSTOCK_EMU_ARCH': '75'}, ['--seed', '2']],
]
# The reference would take a minute over these under a sanitizer.
if get_option('b_sanitize') == 'none'
  emulated_runs += [['wide', {'PENSTOCK_EMU_ORDER': 'seed:2'}, ['--wide']]]
endif

foreach row : emulated_runs
  test('kernels-emulated-' + row[0], check_kernels, args: ['--module', emulated_module, row[2]],
    env: kernel_env + row[1] + {'CUDA_VISIBLE_DEVICES': '0'}, timeout: 300)
endforeach
