# What is installed beside the program. It writes its own manual page and completions.
doc_folder = get_option('datadir') / 'doc' / 'penstock'
install_data('..' / 'README.md', '..' / 'CHANGELOG.md', '..' / 'LICENSE', install_dir: doc_folder)
install_subdir('..' / 'docs', install_dir: doc_folder)

installed = nvcc.found() ? [penstock, cuda_module, penstock_check] : [penstock]
if meson.can_run_host_binaries()
  foreach row : [
    ['penstock.1', '--man-page', get_option('mandir') / 'man1'],
    ['penstock', '--completion-bash', get_option('datadir') / 'bash-completion' / 'completions'],
  ]
    installed += custom_target(output: row[0], command: [penstock, row[1]], capture: true,
      install: true, install_dir: row[2], install_mode: 'rw-r--r--')
  endforeach
endif
alias_target('installed', installed)
