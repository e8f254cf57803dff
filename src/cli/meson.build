cli_sources = files('arguments.c', 'batch.c', 'bench.c', 'chat.c', 'commands.c', 'console.c',
  'editor.c', 'flags.c', 'foreign.c', 'help.c', 'help_completion.c', 'help_manual.c', 'options.c',
  'outputs.c', 'parse.c', 'perplexity.c', 'plan.c', 'probe.c', 'run.c', 'selftest.c', 'serve.c',
  'tools.c', 'words.c')
cli_libraries = [frontend_dep, perplexity_dep, selftest_tool_dep, plan_report_dep, bench_tool_dep,
  dependency('libedit')]
cli_dep = declare_dependency(
  link_with: static_library('cli', cli_sources, dependencies: cli_libraries),
  dependencies: cli_libraries)
cli_main = files('main.c')
