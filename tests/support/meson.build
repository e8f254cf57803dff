support_dep = declare_dependency(dependencies: [base_dep, cmocka])
shared_module('awkward-host', 'awkward_host.c', dependencies: cc.find_library('dl'))

# Without sanitizers: the library runs before they have started.
shared_module('failing-library', 'failing_library.c', c_args: '-fno-sanitize=all',
  dependencies: [cc.find_library('dl'), uring_dep.partial_dependency(compile_args: true)])
executable('failing-kernel', 'failing_kernel.c', c_args: '-fno-sanitize=all',
  link_args: '-fno-sanitize=all', dependencies: threads)
