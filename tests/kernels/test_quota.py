import pytest

from fastlogit._kernels.quota import cpu_quota


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, None),
        (None, {"cpu.max": "100000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": ""}, None),
        ("0::/a/b", {"a/cpu.max": "200 100", "a/b/cpu.max": "400 100", "c/cpu.max": "1 100"}, 2),
        (
            "3:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "200", "cpu/a/cpu.cfs_period_us": "100"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_quota_is_the_tightest_on_the_process_rounded_up(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if groups:
        files["proc/self/cgroup"] = groups + "\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == expected
