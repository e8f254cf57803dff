probe_dep = declare_dependency()
