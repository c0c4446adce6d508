"""Back ends, the compiled callable, threads and object files."""
