cpu_dep = declare_dependency(
  link_with: static_library('cpu', 'device.c', dependencies: ref_dep),
  dependencies: base_dep)
