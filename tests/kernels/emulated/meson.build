# The shipped CUDA kernels, on the emulator. Each row is [name, settings, arguments].
emulated_runs = [
  ['pascal', {'PENSTOCK_EMU_ORDER': 'seed:1', 'PENSTOCK_EMU_ARCH': '60'}, ['--seed', '2']],
  ['volta', {'PENSTOCK_EMU_ARCH': '70'}, ['size=256/20+17']],
  ['wide', {'PENSTOCK_EMU_ORDER': 'seed:2'}, ['--wide']],
]
foreach order : emulator_orders
  emulated_runs += [[order, {'PENSTOCK_EMU_ORDER': order}, []]]
endforeach

foreach row : emulated_runs
  test('kernels-emulated-' + row[0], check_kernels, args: ['--module', emulated_module, row[2]],
    env: kernel_env + row[1] + {'CUDA_VISIBLE_DEVICES': '0'}, timeout: 900,
    priority: row[0] == 'wide' ? 1 : 0)
endforeach

test('handover',
  executable('test-handover', 'test_handover.c', check_weights_source,
    c_args: '-DEMULATED_MODULE="@0@"'.format(emulated_module.full_path()),
    dependencies: [support_dep, ref_dep, cc.find_library('dl')], link_depends: emulated_module),
  env: kernel_env)

programs = {}
foreach name : ['same_bits', 'clock']
  programs += {name: executable('test-' + name.replace('_', '-'), 'test_' + name + '.c',
    c_args: ['-DEMULATED_MODULE="@0@"'.format(emulated_module.full_path()),
             '-Wno-missing-field-initializers'],
    link_with: check_library, dependencies: [support_dep, check_needs],
    link_depends: emulated_module)}
endforeach
test('clock', programs['clock'], env: kernel_env + {'PENSTOCK_EMU_DRY': '1'})
# Turing's tensor cores take smaller tiles.
foreach arch : ['86', '75']
  test('same-bits-' + arch, programs['same_bits'], env: kernel_env + {'PENSTOCK_EMU_ARCH': arch},
    timeout: 300)
endforeach
