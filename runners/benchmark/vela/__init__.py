"""Gets estimates for Ethos-U from Arm's Vela compiler. It times nothing, so it is no runtime."""

# The files that it takes, as keys of the table of model formats.
VELA_FORMATS = ("tflite",)
