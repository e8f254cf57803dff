sources = files('chat_piece.c', 'completion_piece.c', 'foreign.c', 'logprobs.c', 'messages.c',
  'pattern.c', 'prompts.c', 'refusal.c', 'request.c', 'response.c', 'schema.c', 'settings.c',
  'text.c', 'thinking.c', 'tools.c')
needs = [text_dep, chat_dep, tokenizer_dep, dependency('jansson'), dependency('libcrypto'),
  dependency('libpcre2-8')]
