"""Maps each cloud's instance types to the hardware that they hold.

Feeds name a GPU loosely or not at all: "H100" is three different cards. So the instance type
decides. A type that holds a fraction of a GPU, or that is not listed here, gets no price.
"""

import re

from benchmarks_site.price_updates.feeds import InstanceHardware

A10 = "NVIDIA A10"
A100_SXM_40 = "NVIDIA A100 SXM4 40GB"
A100_SXM_80 = "NVIDIA A100 SXM4 80GB"
A100_PCIE_40 = "NVIDIA A100 PCIe 40GB"
A100_PCIE_80 = "NVIDIA A100 PCIe 80GB"
B200 = "NVIDIA B200 SXM 180GB"
B300 = "NVIDIA B300 SXM 288GB"
H100_SXM = "NVIDIA H100 SXM5 80GB"
H100_PCIE = "NVIDIA H100 PCIe 80GB"
H100_NVL = "NVIDIA H100 NVL 94GB"
H200_SXM = "NVIDIA H200 SXM 141GB"
L4 = "NVIDIA L4"
RTX_PRO_6000 = "NVIDIA RTX PRO 6000 Blackwell Server"
T4 = "NVIDIA T4"
V100_SXM_16 = "NVIDIA V100 SXM2 16GB"
V100_SXM_32 = "NVIDIA V100 SXM2 32GB"
V100_PCIE_16 = "NVIDIA V100 PCIe 16GB"


def _instance_family(
    name: str, hardware: str, gpus_by_size: dict[str, int]
) -> dict[str, InstanceHardware]:
    """Returns the hardware of each size in a family. `name` has `{}` where the size goes."""
    return {
        name.format(size): InstanceHardware(hardware, gpus) for size, gpus in gpus_by_size.items()
    }


_ONE_GPU = dict.fromkeys(("xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge"), 1)
_G5_SIZES = _ONE_GPU | {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
_G7_SIZES = {"2xlarge": 1, "4xlarge": 1, "8xlarge": 1, "12xlarge": 2, "24xlarge": 4, "48xlarge": 8}
# The counts are from scraper/aws/ec2/gpu_data.go in vantage-sh/ec2instances.info, at 4ef36cd2c9.
_AWS = {
    **_instance_family("g4dn.{}", T4, _ONE_GPU | {"12xlarge": 4, "metal": 8}),
    **_instance_family("g5.{}", "NVIDIA A10G", _G5_SIZES),
    **_instance_family("g6.{}", L4, _G5_SIZES),
    **_instance_family("gr6.{}", L4, {"4xlarge": 1, "8xlarge": 1}),
    **_instance_family("g6e.{}", "NVIDIA L40S", _G5_SIZES),
    **_instance_family("g7e.{}", RTX_PRO_6000, _G7_SIZES),
    **_instance_family(
        "p2.{}", "NVIDIA K80 (one chip)", {"xlarge": 1, "8xlarge": 8, "16xlarge": 16}
    ),
    **_instance_family("p3.{}", V100_SXM_16, {"2xlarge": 1, "8xlarge": 4, "16xlarge": 8}),
    **_instance_family("p5.{}", H100_SXM, {"4xlarge": 1, "48xlarge": 8}),
    "p3dn.24xlarge": InstanceHardware(V100_SXM_32, 8),
    "p4d.24xlarge": InstanceHardware(A100_SXM_40, 8),
    "p4de.24xlarge": InstanceHardware(A100_SXM_80, 8),
    "p5e.48xlarge": InstanceHardware(H200_SXM, 8),
    "p5en.48xlarge": InstanceHardware(H200_SXM, 8),
    "p6-b200.48xlarge": InstanceHardware(B200, 8),
    "p6-b300.48xlarge": InstanceHardware(B300, 8),
}
_UP_TO_EIGHT = {"1": 1, "2": 2, "4": 4, "8": 8}
_GCP = {
    **_instance_family("a2-highgpu-{}g", A100_SXM_40, _UP_TO_EIGHT),
    **_instance_family("a2-ultragpu-{}g", A100_SXM_80, _UP_TO_EIGHT),
    **_instance_family("a3-highgpu-{}g", H100_SXM, _UP_TO_EIGHT),
    **_instance_family("g2-standard-{}", L4, dict.fromkeys(("4", "8", "12", "16", "32"), 1)),
    **_instance_family("g2-standard-{}", L4, {"24": 2, "48": 4, "96": 8}),
    **_instance_family("g4-standard-{}", RTX_PRO_6000, {"48": 1, "96": 2, "192": 4, "384": 8}),
    "a2-megagpu-16g": InstanceHardware(A100_SXM_40, 16),
    "a3-megagpu-8g": InstanceHardware(H100_SXM, 8),
    "a3-ultragpu-8g": InstanceHardware(H200_SXM, 8),
    "a4-highgpu-8g": InstanceHardware(B200, 8),
}
_AZURE = {
    **_instance_family("Standard_NC{}as_T4_v3", T4, {"4": 1, "8": 1, "16": 1, "64": 4}),
    **_instance_family("Standard_NC{}s_v3", V100_PCIE_16, {"6": 1, "12": 2, "24": 4}),
    **_instance_family("Standard_NC{}ads_A100_v4", A100_PCIE_80, {"24": 1, "48": 2, "96": 4}),
    **_instance_family("Standard_NC{}_H100_v5", H100_NVL, {"40ads": 1, "80adis": 2}),
    **_instance_family("Standard_NV{}_A10_v5", A10, {"36ads": 1, "36adms": 1, "72ads": 2}),
    "Standard_ND40rs_v2": InstanceHardware(V100_SXM_32, 8),
    "Standard_ND96asr_v4": InstanceHardware(A100_SXM_40, 8),
    "Standard_ND96amsr_A100_v4": InstanceHardware(A100_SXM_80, 8),
    "Standard_ND96isr_H100_v5": InstanceHardware(H100_SXM, 8),
    "Standard_ND96isr_H200_v5": InstanceHardware(H200_SXM, 8),
    "Standard_ND96isr_MI300X_v5": InstanceHardware("AMD Instinct MI300X", 8),
}
# Each key is the end of an instance's name, as in gpu_8x_h100_sxm5.
LAMBDA_GPUS = {
    "a10": A10,
    "a100": A100_PCIE_40,
    "a100_sxm4": A100_SXM_40,
    "a100_80gb_sxm4": A100_SXM_80,
    "a6000": "NVIDIA RTX A6000",
    "b200_sxm6": B200,
    "gh200": "NVIDIA GH200 96GB",
    "h100_pcie": H100_PCIE,
    "h100_sxm5": H100_SXM,
}


def aws_machine(instance: str) -> InstanceHardware | None:
    if instance in _AWS or re.match(r"(g|gr|p|inf|trn|dl|vt|f)\d", instance):
        return _AWS.get(instance)
    size = re.fullmatch(r"([cmr]\d[\w-]*)\.(large|([1-9]\d{0,2})?xlarge)", instance)
    if not size:
        return InstanceHardware(f"AWS {instance}")
    vcpus = 2 if size[2] == "large" else 4 * int(size[3] or 1)
    return InstanceHardware(f"AWS {instance}", series=size[1], vcpus=vcpus)


def gcp_machine(instance: str) -> InstanceHardware | None:
    if re.match(r"[ag][2-9]", instance):
        return _GCP.get(instance)
    size = re.fullmatch(r"(\w+-(?:standard|highcpu|highmem))-([1-9]\d{0,3})", instance)
    if not size:
        return InstanceHardware(f"GCP {instance}")
    return InstanceHardware(f"GCP {instance}", series=size[1], vcpus=int(size[2]))


def azure_machine(instance: str) -> InstanceHardware | None:
    if instance.startswith("Standard_N"):
        return _AZURE.get(instance)
    size = re.fullmatch(r"Standard_([DEF])([1-9]\d{0,2})([a-z]*_v[2-9])", instance)
    # In the Dv2 series, the number is not the count of vCPUs.
    if not size or size[1] + size[3] == "D_v2":
        return InstanceHardware(f"Azure {instance}")
    return InstanceHardware(f"Azure {instance}", series=size[1] + size[3], vcpus=int(size[2]))


def lambda_machine(instance: str) -> InstanceHardware | None:
    # Lambda's other A100s with no form factor in their name are PCIe cards.
    if instance == "gpu_8x_a100":
        return InstanceHardware(A100_SXM_40, 8)
    if instance.startswith("cpu_"):
        return InstanceHardware(f"Lambda {instance}")
    parts = re.fullmatch(r"gpu_([1-9]\d?)x_(\w+)", instance)
    if not parts or parts[2] not in LAMBDA_GPUS:
        return None
    return InstanceHardware(LAMBDA_GPUS[parts[2]], int(parts[1]))


def lambda_instance(machine: InstanceHardware) -> str:
    """Returns Lambda's name for a machine, for feeds that leave it out, or "" if it is unknown."""
    names = ["gpu_8x_a100", *(f"gpu_{machine.units}x_{gpu}" for gpu in LAMBDA_GPUS)]
    return next((name for name in names if lambda_machine(name) == machine), "")
