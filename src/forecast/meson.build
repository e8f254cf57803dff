forecast_dep = declare_dependency()
