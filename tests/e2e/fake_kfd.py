"""Made-up hosts with AMD GPUs, and fake_kfd.cc, which shows them to the real ROCm."""

import subprocess
from pathlib import Path

# The furthest that a device gets, since the made-up driver computes nothing.
RAN_ITS_KERNEL = "cannot run a test kernel: its result did not reach host memory"
_INTEGRATED = ("gfx90c", "gfx1036", "gfx1103", "gfx1150")


def _write(path, text="", **properties):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "".join(f"{name} {value}\n" for name, value in properties.items()))


def _write_node(nodes, number, gpu_id, heap, peers, **properties):
    node = nodes / str(number)
    _write(node / "gpu_id", f"{gpu_id}\n")
    counts = {"mem_banks_count": 1, "caches_count": 1, "io_links_count": len(peers)}
    _write(node / "properties", **counts, **properties)
    _write(node / "caches/0/properties", level=1, size=16, cache_line_size=64, type=13)
    _write(node / "mem_banks/0/properties", heap_type=heap, size_in_bytes=8 << 30, width=256)
    for index, peer in enumerate(peers):
        link = {"type": 2, "node_from": number, "node_to": peer, "weight": 20, "flags": 1}
        _write(node / f"io_links/{index}/properties", **link)


def write_host(root, *targets):
    """The first GPU is on PCI bus 1 with /dev/dri/renderD128, and so on."""
    topology = root / "sys/devices/virtual/kfd/kfd/topology"
    _write(topology / "generation_id", "1\n")
    _write(topology / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    _write(root / "dev/kfd")
    gpus = range(1, len(targets) + 1)
    _write_node(topology / "nodes", 0, 0, 0, gpus, cpu_cores_count=1, simd_count=0)
    for number, target in zip(gpus, targets, strict=True):
        version = int(target[3:-2]) * 10000 + int(target[-2], 16) * 100 + int(target[-1], 16)
        simds = 8 if target in _INTEGRATED else 80
        wide = version < 100000
        _write(root / f"dev/dri/renderD{127 + number}")
        _write_node(
            topology / "nodes",
            number,
            1000 + number,
            1,  # memory that the CPU can reach
            [0],
            simd_count=simds,
            simd_per_cu=4 if wide else 2,
            wave_front_size=64 if wide else 32,
            max_waves_per_simd=16,
            lds_size_in_kb=64,
            array_count=1,
            simd_arrays_per_engine=1,
            cu_per_simd_array=simds // (4 if wide else 2),
            max_slots_scratch_cu=32,
            gfx_target_version=version,
            vendor_id=0x1002,
            device_id=0xFFF0,
            location_id=number << 8,
            drm_render_minor=127 + number,
            num_sdma_engines=2,
            num_sdma_queues_per_engine=8,
            num_cp_queues=8,
            max_engine_clk_fcompute=2000,
            fw_version=1000,
            capability=2 << 12 | 1 << 29,  # its kind of doorbell, and that queues report errors
        )
    return root


def build_driver(folder):
    """The library to preload."""
    # linux/kfd_ioctl.h includes this for its integer types, and Debian 12 does not have it.
    _write(folder / "drm/drm.h", "#include <linux/types.h>\n")
    source, library = Path(__file__).with_suffix(".cc"), folder / "fake_kfd.so"
    command = ["g++", "-std=c++20", "-Wall", "-shared", "-fPIC", f"-I{folder}", source]
    subprocess.run([*command, "-o", library], check=True)
    return library


def environment(driver, host, event=""):
    # The driver has no copy engines.
    settings = {"LD_PRELOAD": driver, "FAKE_KFD_ROOT": host, "HSA_ENABLE_SDMA": 0}
    return {name: str(value) for name, value in settings.items()} | {"FAKE_KFD_EVENT": event}
