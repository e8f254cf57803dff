cli_libraries = [engine_dep, cpu_dep, import_dep, hub_dep, probe_dep, forecast_dep, page_dep,
  dependency('jansson'), cc.find_library('dl')]
cli_sources = files(
  'bench.c',
  'choose_device.c',
  'console.c',
  'options.c',
  'parse.c',
  'plan.c',
  'plan_commands.c',
  'plan_json.c',
  'plan_text.c',
  'plan_words.c',
  'probe.c',
  'rates.c',
  'run.c',
  'session.c',
  'source.c',
  'subjects.c',
  'subjects_hub.c',
  'summary.c',
  'tools.c',
)
cli_dep = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: cli_libraries),
  dependencies: cli_libraries)
cli_main = files('main.c')
