import math
import os

import pytest

import saturate
from saturate.target import host


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("SATURATE_NUM_THREADS", raising=False)
    monkeypatch.delenv("SATURATE_CPU", raising=False)


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_the_argument_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("SATURATE_NUM_THREADS", " 5 ")
    assert (host.host_machine().threads, host.host_machine(3).threads) == (5, 3)


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "99999"])
def test_a_bad_thread_count_is_named(monkeypatch, text):
    monkeypatch.setenv("SATURATE_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"SATURATE_NUM_THREADS must be .* not '{text}'"):
        host.host_machine()


@pytest.mark.parametrize(("cores", "quota", "threads"), [(6, math.inf, 6), (6, 2.5, 3), (2, 8, 2)])
def test_threads_respect_affinity_and_quota(monkeypatch, cores, quota, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores), raising=False)
    monkeypatch.setattr(host, "cpu_quota", lambda: quota)
    assert host.thread_count() == threads


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("2:cpu,cpuacct:/pod", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        (
            "2:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_quotas_are_read_from_both_kinds_of_control_group(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert host.cpu_quota(tree(tmp_path, files | {"proc/self/cgroup": groups})) == quota


def test_cache_sizes_skip_instruction_caches(tmp_path):
    caches = [("Data", "1", "48K"), ("Instruction", "1", "64K"), ("Unified", "2", "2048K")]
    files = {
        f"sys/devices/system/cpu/cpu0/cache/index{i}/{name}": text
        for i, cache in enumerate(caches)
        for name, text in zip(("type", "level", "size"), cache, strict=True)
    }
    assert host.cache_sizes(tree(tmp_path, files)) == {1: 48 << 10, 2: 2 << 20, 3: 8 << 20}


def test_apple_silicon_is_described_by_its_performance_cores(monkeypatch):
    reported = {"logicalcpu": 8, "l1dcachesize": 128 << 10, "l2cachesize": 12 << 20, "cpusperl2": 4}
    monkeypatch.setattr(host.sys, "platform", "darwin")
    monkeypatch.setattr(host, "cpu_quota", lambda: math.inf)
    monkeypatch.setattr(
        host, "_sysctl", lambda x: reported.get(x.removeprefix("hw.perflevel0."), 0)
    )
    assert host.thread_count() == 8
    assert host.cache_sizes() == {1: 128 << 10, 2: 3 << 20, 3: 12 << 20}


def test_the_environment_names_a_cpu(monkeypatch):
    baseline = "x86-64-v2" if host.host_machine().triple.startswith("x86") else "generic"
    monkeypatch.setenv("SATURATE_CPU", baseline.upper())
    assert (host.host_machine().cpu, host.host_machine().vector_bytes) == (baseline, 16)
    monkeypatch.setenv("SATURATE_CPU", "pentium9")
    with pytest.raises(saturate.Error, match=f"SATURATE_CPU must be one of .*{baseline}"):
        host.host_machine()
