# What is installed beside the program. It writes its own manual page and completions.
doc_folder = get_option('datadir') / 'doc' / 'penstock'
install_data('..' / 'README.md', '..' / 'CHANGELOG.md', '..' / 'LICENSE', install_dir: doc_folder)
install_subdir('..' / 'docs', install_dir: doc_folder)

install_headers('..' / 'src' / 'penstock.h')
# Its paths are relative to itself, so an installation can be moved.
pkgconfig_folder = get_option('libdir') / 'pkgconfig'
configure_file(input: 'penstock.pc.in', output: 'penstock.pc', install_dir: pkgconfig_folder,
  configuration: {
    'version': meson.project_version(),
    'includedir': run_command('realpath', '--canonicalize-missing', '--no-symlinks',
      '--relative-to', get_option('prefix') / pkgconfig_folder,
      get_option('prefix') / get_option('includedir'), check: true).stdout().strip(),
  })

installed = [penstock, libpenstock] + (nvcc.found() ? [cuda_module, penstock_check] : [])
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
