"""Gets estimates for Ethos-U from Arm's Vela compiler. It times nothing, so it is no runtime."""

VELA = "vela"
# Keys of the table of model formats.
VELA_FORMATS = ("tflite",)
