plan_report_sources = files('commands.c', 'draft.c', 'json.c', 'models.c', 'page.c', 'report.c',
  'text.c', 'words.c')
plan_report_needs = [forecast_dep, page_dep, runtime_dep]
plan_report_dep = declare_dependency(
  link_with: static_library('plan-report', plan_report_sources, dependencies: plan_report_needs),
  dependencies: plan_report_needs)
