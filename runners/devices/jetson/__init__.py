"""This package reads Jetson boards from the device tree and sysfs, as most lack NVML."""
