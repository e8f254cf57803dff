api_deps = [text_dep, chat_dep, tokenizer_dep, dependency('jansson'), dependency('libcrypto'), dependency('libpcre2-8')]
api_sources = files(
  'chat_piece.c', 'completion_piece.c', 'logprobs.c', 'messages.c', 'pattern.c', 'prompts.c', 'schema.c', 'tools.c', 'refusal.c',
  'request.c', 'response.c', 'settings.c', 'text.c', 'foreign.c', 'thinking.c')
api_dep = declare_dependency(
  link_with: static_library('api', api_sources, dependencies: api_deps),
  dependencies: api_deps)
