page_dep = declare_dependency()
