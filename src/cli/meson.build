sources = files('arguments.c', 'batch.c', 'bench.c', 'chat.c', 'commands.c', 'console.c',
  'editor.c', 'flags.c', 'foreign.c', 'help.c', 'help_completion.c', 'help_manual.c', 'options.c',
  'outputs.c', 'parse.c', 'perplexity.c', 'plan.c', 'probe.c', 'run.c', 'selftest.c', 'serve.c',
  'tools.c', 'words.c')
needs = [frontend_dep, perplexity_dep, selftest_tool_dep, plan_report_dep, bench_tool_dep,
  dependency('libedit')]
cli_main = files('main.c')
