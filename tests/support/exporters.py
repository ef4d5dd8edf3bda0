"""What each family of exporters prints for the jobs on one node. Names and labels follow their sources."""

from dataclasses import dataclass

FAMILIES = ("dcgm", "dcgm-mig", "princeton", "princeton-mig", "princeton-old", "ceems", "ceems-relabelled")
GIB = 2**30


@dataclass
class OnNode:
    """One job's share of one node."""

    job_id: str
    node: str
    cpu_seconds: float
    gpus: tuple = ()  # each one's use, from 0 to 1
    first_gpu: int = 0
    memory: int = 2 * GIB


def series(family, part):
    """Each as a name, labels and a value. A site with dcgm-exporter has Princeton's cgroup_exporter here."""
    job = part.job_id
    if family.startswith("ceems"):
        unit = {"cgrouphostname": "", "hostname": part.node, "manager": "slurm", "uuid": job}
        yield "ceems_compute_unit_cpu_user_seconds_total", unit, part.cpu_seconds * 0.75
        yield "ceems_compute_unit_cpu_system_seconds_total", unit, part.cpu_seconds * 0.25
        yield "ceems_compute_unit_memory_rss_bytes", unit, part.memory
    else:
        for step in ("", "batch"):
            yield "cgroup_cpu_total_seconds", {"jobid": job, "step": step, "task": ""}, part.cpu_seconds
            yield "cgroup_memory_rss_bytes", {"jobid": job, "step": step, "task": ""}, part.memory
    for index, use in enumerate(part.gpus, part.first_gpu):
        yield from _gpu_series(family, job, part.node, index, use)


def _gpu_series(family, job, node, index, use):
    is_mig = family.endswith("mig")
    card, instance = ("0", str(index + 1)) if is_mig else (str(index), "")
    uuid = f"GPU-{node}-{card}"
    if family.startswith("princeton"):
        labels = {"minor_number": card, "uuid": uuid, "name": "NVIDIA A100", "GPU_I_ID": instance}
        if family == "princeton-old":
            yield "nvidia_gpu_jobId", labels, int(job)
        else:
            labels |= {"jobid": job, "userid": "2001"}
            yield "nvidia_gpu_jobId", labels, int(job)
        if is_mig:
            yield "nvidia_gpu_graphics_util_percent", labels, use
        else:
            yield "nvidia_gpu_duty_cycle", labels, round(100 * use)
        yield "nvidia_gpu_memory_used_bytes", labels, GIB
        return
    labels = {"gpu": card, "UUID": uuid, "modelName": "NVIDIA A100", "Hostname": node, "GPU_I_ID": instance}
    if family.startswith("dcgm"):
        labels["hpc_job"] = job
    else:
        flag = {
            "gpuiid": "",
            "gpuuuid": uuid,
            "hostname": node,
            "index": card,
            "manager": "slurm",
            "uuid": job,
        }
        yield "ceems_compute_unit_gpu_index_flag", flag, 1
    if family == "ceems-relabelled":
        labels["gpuuuid"] = labels.pop("UUID")
    if not is_mig:
        yield "DCGM_FI_DEV_GPU_UTIL", labels, round(100 * use)
    yield "DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, use or 0.000002
    yield "DCGM_FI_DEV_FB_USED", labels, 1024


def spelt(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def page(family, parts):
    return "".join(
        f"{spelt(name, labels)} {value}\n" for part in parts for name, labels, value in series(family, part)
    ).encode()
