"""The command line: a file for each command, each with an `add_command` function."""
