"""Opens users' models in a child process, the packer, so that a crash can't harm the site."""
