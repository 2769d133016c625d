"""Reads the output of Vela, Arm's compiler for Ethos-U, whose times are estimates."""
