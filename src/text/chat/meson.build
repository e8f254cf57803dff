chat_deps = [jinja_dep, text_dep, tokenizer_dep]
chat_sources = files('call.c', 'call_json.c', 'call_xml.c', 'format.c', 'harmony.c', 'opening.c', 'prompt.c',
  'reply.c', 'reply_channels.c', 'reply_tags.c', 'template.c', 'trial.c')
chat_dep = declare_dependency(
  link_with: static_library('chat', chat_sources, dependencies: chat_deps),
  dependencies: chat_deps)
