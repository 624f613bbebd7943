"""Other drivers, compilers and cards than this machine's, as tests/pretend plays them."""

import json
import subprocess
from pathlib import Path

import pytest
from conftest import PROGRAM, ROOT, Normrun, build_program

PRETEND = Path(PROGRAM).parent / "tests/pretend"
BENCH = ROOT / "graphs/bench"
COOPERATIVE = BENCH / "chan_bn_nhwc_128x1024x14x14.json"
CLUSTERS_OF_16 = BENCH / "chan_dbn_nchw_f32_64x256x56x56.json"
BRANCHES = ROOT / "graphs/examples/eight_branches.json"

pytestmark = pytest.mark.skipif(not PRETEND.exists(), reason="the pretend driver needs the CUDA Toolkit's headers")


class Machine(Normrun):
    def become(self, *libraries: str, **settings: int) -> None:
        """`settings` are the pretend driver's."""
        folders = libraries or ("driver", "nvrtc_13.0", "nvrtc_12.9")
        self.environment["LD_LIBRARY_PATH"] = ":".join(str(PRETEND / folder) for folder in folders)
        self.environment |= {f"PRETEND_{name.upper()}": str(value) for name, value in settings.items()}

    def plan(self, file: Path | str, *words: str) -> dict:
        return self.json("plan", file, "--device=cuda", *words)

    def doctor(self) -> dict:
        # No kernel runs, so the GPU's result is wrong.
        return self.json("doctor", status=1)


@pytest.fixture
def machine(tmp_path, graph):
    machine = Machine(tmp_path)
    machine.environment.pop("NORMRUN_NVRTC", None)
    machine.become()
    machine.write("g.json", graph)
    return machine


@pytest.fixture(scope="module")
def green_program(tmp_path_factory):
    source = ROOT / "tests/pretend/in_green_context.c"
    return build_program(source, tmp_path_factory.mktemp("green"), PRETEND / "driver/libcuda.so")


def schedules(plan: dict) -> str:
    return " ".join(text for kernel in plan["launches"] for text in kernel["schedules"])


def launches(log: str) -> list[dict]:
    found = [json.loads(line.removeprefix("launch ")) for line in log.splitlines() if line.startswith("launch ")]
    assert found, log
    return found


@pytest.mark.parametrize("driver, arch, wanted", [(13000, 90, "13.0"), (12040, 90, "12.9"), (13000, 101, "12.9")])
def test_nvrtc_suits_the_driver_and_the_card(machine, driver, arch, wanted):
    machine.become(driver=driver, arch=arch)
    assert machine.plan("g.json")["compiled"] == 1
    assert machine.doctor()["libraries"]["NVRTC"]["version"] == wanted


def test_an_unsuitable_nvrtc_is_named(machine):
    machine.become(driver=12080)
    for library, cause in [("13.0/libnvrtc.so", "too new for the driver"), ("12.1/libnvrtc.so", "older than 12.4")]:
        machine.environment["NORMRUN_NVRTC"] = f"{PRETEND}/nvrtc_{library}"
        message = machine("plan", "g.json", "--device=cuda", status=3).stderr
        assert cause in message and "normrun[cuda12]" in message


def test_nvrtc_is_found_in_a_python_package(machine):
    package = machine.folder / "site/nvidia/cuda_nvrtc/lib"
    package.mkdir(parents=True)
    (package / "libnvrtc.so.12").symlink_to(PRETEND / "nvrtc_12.9/libnvrtc.so")
    machine.become("driver", "nvrtc_12.1", driver=12040)
    machine.environment["NORMRUN_PYTHON_PATH"] = f"/absent:{machine.folder}/site"
    assert machine.doctor()["libraries"]["NVRTC"]["file"] == str(package / "libnvrtc.so.12")


def test_the_cache_keeps_compilers_apart(machine):
    states = []
    for driver in (13000, 12040, 13000, 12040):
        machine.become(driver=driver)
        plan = machine.plan("g.json")
        states.append((plan["cache"], plan["compiled"]))
    assert states == [("miss", 1), ("miss", 1), ("hit", 0), ("hit", 0)]


def test_the_first_driver_for_cuda_12_is_enough(machine):
    machine.become("driver_12.0", "nvrtc_12.9", driver=12000)
    assert machine.json("bench", BRANCHES, "--device=cuda")["median_us"] > 0
    machine.become("driver_12.0", "nvrtc_12.9", driver=11080)
    assert "525 or later" in machine("plan", "g.json", "--device=cuda", status=3).stderr


def test_a_plan_file_is_compiled_again_for_an_older_driver(machine):
    machine("compile", "g.json", "--arch=sm_90", "--output=13.plan")
    assert machine.plan("13.plan", "--no-cache")["compiled"] == 0
    machine("compile", "13.plan", "--device=cuda", "--output=copy.plan")
    machine.become(driver=12040)
    assert [machine.plan(file, "--no-cache")["compiled"] for file in ("13.plan", "copy.plan")] == [1, 1]
    machine("compile", "g.json", "--device=cuda", "--output=12.plan")
    machine.become(driver=13000)
    assert machine.plan("12.plan", "--no-cache")["compiled"] == 0


@pytest.mark.parametrize("file", [COOPERATIVE, CLUSTERS_OF_16], ids=["cooperative", "clusters"])
@pytest.mark.parametrize("sms", [114, 16], ids=["pcie", "mig"])
def test_a_plan_file_is_planned_again_on_a_smaller_card(machine, file, sms):
    machine("compile", file, "--arch=sm_90", "--output=g.plan")
    machine.become(sms=sms, cluster=8)
    assert machine.plan("g.plan")["launches"] == machine.plan(file)["launches"]


@pytest.mark.parametrize("largest", [8, 2])
def test_clusters_are_as_large_as_the_driver_allows(machine, largest):
    assert "cluster=16" in schedules(machine.plan(CLUSTERS_OF_16))
    machine("compile", CLUSTERS_OF_16, "--device=cuda", "--output=16.plan")
    machine.become(cluster=largest)
    for file in (CLUSTERS_OF_16, "16.plan"):
        assert "cluster=16" not in schedules(machine.plan(file))
    assert machine.plan(CLUSTERS_OF_16)["cache"] == "hit"
    machine("compile", CLUSTERS_OF_16, "--device=cuda", "--output=small.plan")
    machine.environment["NORMRUN_NVRTC"] = "absent.so"
    assert machine.plan("small.plan", "--no-cache")["compiled"] == 0


def test_a_limit_on_sms_bounds_grids_and_stays_in_a_plan_file(machine):
    def sms_filled(file, *words):
        (kernel,) = machine.plan(file, *words)["launches"]
        return kernel["blocks"] / int(kernel["schedules"][0].partition("blocks_per_sm=")[2] or 1)

    for file in (CLUSTERS_OF_16, BENCH / "row_rmsnorm_bf16_16384x4096.json", COOPERATIVE):
        assert sms_filled(file) > 16 >= sms_filled(file, "--sms=16")
    machine("compile", COOPERATIVE, "--arch=sm_90", "--sms=16", "--output=g.plan")
    assert sms_filled("g.plan") <= 16
    assert machine.plan("g.plan", "--no-cache")["compiled"] == 0
    assert machine.plan(COOPERATIVE, "--sms=999")["launches"] == machine.plan(COOPERATIVE)["launches"]
    assert "--sms" in machine.refusal("plan", COOPERATIVE, "--sms=0")


def run_in_green_context(machine, program, file, when, sms=0):
    return subprocess.run([program, file, when, str(sms)], env=machine.environment, capture_output=True, text=True)


@pytest.mark.parametrize("when", ["compile", "run", "stream"])
@pytest.mark.parametrize("file", [COOPERATIVE, BRANCHES], ids=["cooperative", "branches"])
def test_launches_stay_in_a_green_context(machine, green_program, file, when):
    done = run_in_green_context(machine, green_program, file, when)
    assert done.returncode == 0, done.stderr
    assert all(launch["green"] for launch in launches(done.stderr))
    if file == COOPERATIVE:
        assert [launch["sms"] <= 16 for launch in launches(done.stderr)] == [True]


def test_a_team_too_large_for_a_green_context_is_refused(machine, green_program):
    graph = json.loads((BENCH / "row_dln_bf16_8192x16384.json").read_text().replace("16384", "131072"))
    file = machine.folder / machine.write("wide.json", graph)
    machine.become(arch=80, green_sms=4)  # It has no clusters, so wide rows take cooperative teams.
    assert "with sms = 4" in run_in_green_context(machine, green_program, file, "stream").stderr
    assert run_in_green_context(machine, green_program, file, "stream", sms=4).returncode == 0


def test_doctor_reports_each_device_and_library(machine):
    report = machine.doctor()
    assert set(report["libraries"]) == {"driver", "NVRTC", "cuBLASLt", "NCCL", "MPI", "oneDNN", "BLAS"}
    assert report["libraries"]["driver"]["version"] == "CUDA 13.0"
    assert Path(report["libraries"]["BLAS"]["file"]).is_file()
    gpu = report["devices"]["cuda:0"]
    assert (gpu["arch"], gpu["sms"], gpu["passed"]) == ("sm_90", 132, False)
    assert "differs from the reference" in gpu["problem"]
    assert report["devices"]["cpu"]["passed"]

    machine.environment["NORMRUN_NVRTC"] = "absent.so"
    text = machine("doctor", status=3).stdout
    assert "Pretend GPU" in text and "FAILED" in text and "pip install 'normrun[cuda13]'" in text


@pytest.mark.parametrize("arch", ["sm_87", "sm_110", "sm_121"])
def test_embedded_cards_are_known(normrun, graph, arch):
    plan, error = normrun.start("plan", normrun.write("g.json", graph), "--arch", arch, "--json").communicate()
    if "Toolkit" in error:
        pytest.skip(error)
    assert json.loads(plan)["device"] == arch, error
