# Named by BASH_ENV. Where a start-up file replaces the shell with `bash -l`, that bash reads this after its profile.
trap - EXIT
