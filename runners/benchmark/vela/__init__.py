"""This package gets estimates for Ethos-U from Arm's Vela compiler.

Vela times nothing, so it is not in the table of runtimes.
"""

# The model formats that Vela reads, as keys of the table of formats.
VELA_FORMATS = ("tflite",)
