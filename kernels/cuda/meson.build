# The emulator builds the same two lists.
cuda_host_sources = files('attend.c', 'delta.c', 'device.c', 'matmul.c', 'queue.c')
cuda_kernel_sources = files('activate.cu', 'attend_merge.cu', 'attend_tensor.cu',
  'attend_vector.cu', 'combine.cu', 'copy.cu', 'delta_branch.cu', 'delta_chunk.cu',
  'delta_convolve.cu', 'delta_step.cu', 'gemm.cu', 'matvec.cu', 'move.cu', 'norm.cu', 'rope.cu',
  'score.cu')

# nvcc may be a link or a wrapper, as in Debian's package, so ask it where its toolkit is.
nvcc_plan = run_command(nvcc, '--dryrun', '-E', '-x', 'cu', '/dev/null', check: true).stderr()
cuda_root = nvcc_plan.split('#$ _HERE_=')[1].split('\n')[0] / '..'
cuda_target = cuda_root / 'targets' / host_machine.cpu_family() + '-linux'

fs = import('fs')
cuda_include_args = []
cuda_library_dirs = []
foreach folder : [cuda_target, cuda_root]
  if cuda_include_args.length() == 0 and fs.exists(folder / 'include' / 'cuda_runtime_api.h')
    cuda_include_args = ['-isystem', folder / 'include']
    foreach name : ['lib64', 'lib']
      cuda_library_dirs += fs.is_dir(folder / name) ? [folder / name] : []
    endforeach
  endif
endforeach
cuda_includes_dep = declare_dependency(compile_args: cuda_include_args)

nvcc_args = ['-std=c++17', '-O3', '-I' + meson.project_source_root(),
  '-I' + meson.project_source_root() / 'src', '-Xcompiler=-fPIC',
  '-Xptxas=-warn-spills,-warn-lmem-usage,-warn-double-usage']

# The launch bounds were set with this release. Another may spill a register, and that should not
# stop a user's build.
if get_option('werror') or run_command(nvcc, '--version', check: true).stdout().contains('V13.0.')
  nvcc_args += ['--Werror=all-warnings', '-Xptxas=-Werror']
endif

# No kernel depends on the architecture, so all are assembled from the lowest one's PTX, in half the
# time. The driver compiles that same PTX for any other card.
lowest_arch = 9999
codes = []
foreach arch : get_option('gpu_archs')
  lowest_arch = arch.to_int() < lowest_arch ? arch.to_int() : lowest_arch
  codes += 'sm_' + arch
endforeach
assert(codes.length() > 0, 'gpu_archs needs at least one compute capability, such as 86')
nvcc_args += '-gencode=arch=compute_@0@,code=[@1@,compute_@0@]'.format(lowest_arch, ','.join(codes))

# Meson's own CUDA support does not rebuild a .cu file when its headers change.
nvcc_compile = generator(nvcc,
  output: '@BASENAME@.cu.o',
  depfile: '@BASENAME@.cu.d',
  arguments: nvcc_args + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])

cuda_exports = meson.current_source_dir() / 'exports.map'
cuda_module = shared_module('penstock-cuda',
  cuda_host_sources, nvcc_compile.process(cuda_kernel_sources),
  dependencies: [
    base_dep,
    cuda_includes_dep,
    cc.find_library('cudart_static', dirs: cuda_library_dirs),
    cc.find_library('cublas', dirs: cuda_library_dirs),
    cc.find_library('dl'),
    cc.find_library('rt'),
  ],
  link_language: 'cpp',
  # Never unloaded: the CUDA runtime leaves threads and exit handlers behind.
  link_args: ['-Wl,--version-script=' + cuda_exports, '-Wl,--no-undefined', '-Wl,-z,nodelete'],
  link_depends: cuda_exports,
  install: true,
  install_dir: module_folder,
  build_rpath: ':'.join(cuda_library_dirs),
  install_rpath: ':'.join(cuda_library_dirs))
