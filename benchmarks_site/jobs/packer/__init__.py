"""Opens users' models in a child process, where a crash costs the site nothing."""
