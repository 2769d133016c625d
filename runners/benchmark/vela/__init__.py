"""Estimates for Ethos-U from Arm's Vela compiler. It times nothing, so it is not a back end."""

VELA = "vela"
