cli_libraries = [runtime_dep, plan_report_dep, bench_tool_dep,
  batch_dep, serve_dep, dependency('libedit')]
cli_sources = files(
  'arguments.c',
  'batch.c',
  'bench.c',
  'chat.c',
  'commands.c',
  'console.c',
  'editor.c',
  'flags.c',
  'foreign.c',
  'help.c',
  'help_completion.c',
  'help_manual.c',
  'options.c',
  'outputs.c',
  'parse.c',
  'perplexity.c',
  'plan.c',
  'probe.c',
  'run.c',
  'selftest.c',
  'selftest_model.c',
  'selftest_report.c',
  'serve.c',
  'chat_frontend.c',
  'tools.c',
  'words.c',
)
cli_dep = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: cli_libraries),
  dependencies: cli_libraries)
cli_main = files('main.c')
