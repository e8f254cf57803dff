support_dep = declare_dependency(dependencies: [base_dep, cmocka])
shared_module('awkward-host', 'awkward_host.c', dependencies: cc.find_library('dl'))
