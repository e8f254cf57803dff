sources = files('call.c', 'call_json.c', 'call_xml.c', 'format.c', 'harmony.c', 'history.c',
  'opening.c', 'prompt.c', 'reply.c', 'reply_channels.c', 'reply_tags.c', 'template.c', 'trial.c')
needs = [jinja_dep, text_dep, tokenizer_dep]
