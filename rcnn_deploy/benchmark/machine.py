"""The hardware and software that a timing belongs to. Nothing here identifies a host or user."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from rcnn_deploy.inference.runtime.cuda import read_driver
from rcnn_deploy.inference.runtime.library import RUNTIME_PACKAGES, installed_versions

# The instruction sets that decide which fp32 and int8 kernels onnxruntime picks.
_FEATURES = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "i8mm")


@dataclass(frozen=True)
class Machine:
    cpu: str
    features: tuple[str, ...]  # known on Linux only
    physical_cores: int | None
    usable_threads: int | None
    memory_gb: float
    gpus: tuple[str, ...]
    system: str
    versions: dict[str, str]

    @classmethod
    def describe(cls) -> Self:
        cpu = _cpuinfo()
        flags = (cpu.get("flags") or cpu.get("Features", "")).split()
        driver = read_driver()
        has_affinity = hasattr(os, "sched_getaffinity")
        return cls(
            cpu=cpu.get("model name") or platform.processor() or platform.machine(),
            features=tuple(name for name in _FEATURES if name in flags),
            physical_cores=psutil.cpu_count(logical=False),
            usable_threads=len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count(),
            memory_gb=round(psutil.virtual_memory().total / 1e9, 1),
            gpus=driver.devices if driver else (),
            system=f"{platform.system()} {platform.machine()}",
            versions={"python": platform.python_version()}
            | installed_versions("rcnn-deploy", *RUNTIME_PACKAGES, "numpy", "pillow"),
        )

    def __str__(self) -> str:
        features = f" ({', '.join(self.features)})" if self.features else ""
        cores = f"{self.physical_cores} cores, {self.usable_threads} usable threads"
        parts = [self.cpu + features, cores, f"{self.memory_gb} GB", *self.gpus, self.system]
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return f"{'; '.join(parts)}\n{versions}"


def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
