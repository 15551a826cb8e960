"""The command line: argument parsing, with a module for each command."""
