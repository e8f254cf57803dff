api_deps = [text_dep, chat_dep, tokenizer_dep, dependency('jansson'), dependency('libcrypto')]
api_sources = files(
  'chat_piece.c', 'completion_piece.c', 'logprobs.c', 'messages.c', 'prompts.c', 'refusal.c',
  'request.c', 'response.c', 'settings.c', 'text.c', 'unsupported.c')
api_dep = declare_dependency(
  link_with: static_library('api', api_sources, dependencies: api_deps),
  dependencies: api_deps)
