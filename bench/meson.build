executable('measure-costs', 'costs.c', dependencies: [base_dep, cc.find_library('dl')])
