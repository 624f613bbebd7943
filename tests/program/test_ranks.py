"""Several ranks against one process on the whole batch. NORMRUN_RANKS_DEVICE=cuda runs them on NCCL."""

import ctypes.util
import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from conftest import PROGRAM, ROOT, build_program, graph_of, node
from safetensors.numpy import load_file, save_file

DEVICE = os.environ.get("NORMRUN_RANKS_DEVICE", "cpu")
RANDOM = np.random.default_rng(3)
FILES = ["--input=in.{rank}.safetensors", "--output=out.{rank}.safetensors"]


@pytest.fixture
def mpirun(normrun):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    settings = {"allow_run_as_root": "1", "allow_run_as_root_confirm": "1"}
    environment = normrun.environment | {"OMPI_" + key.upper(): value for key, value in settings.items()}
    # Everything stays on this machine. NCCL lets ranks share a GPU only if they seem to be on different hosts.
    environment |= {
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "OMPI_MCA_plm_rsh_agent": "false",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_NET": "Socket",
    }

    def run(ranks, *command, status=0):
        command = ["mpirun", "--oversubscribe", "-n", str(ranks), *map(str, command)]
        done = subprocess.run(command, cwd=normrun.folder, env=environment, capture_output=True, text=True, timeout=100)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def launch(mpirun):
    def run(ranks, *words, status=0, first=""):
        script = f'export NCCL_HOSTID=$OMPI_COMM_WORLD_RANK; {first} exec "$@"'
        command = [PROGRAM, "run", *words, "--device", DEVICE, "--threads=1"]
        return mpirun(ranks, "sh", "-c", script, "sh", *command, status=status).stderr

    return run


def scatter(folder, tensors, batches):
    save_file(tensors, folder / "whole.safetensors")
    for rank, end in enumerate(np.cumsum(batches)):
        own = {name: array[end - batches[rank] : end] if array.ndim > 1 else array for name, array in tensors.items()}
        save_file(own, folder / f"in.{rank}.safetensors")


def results(folder, ranks):
    return [load_file(folder / f"out.{rank}.safetensors") for rank in range(ranks)]


@pytest.mark.parametrize("batches", [[5, 0], [2, 7], [3, 0, 1, 6]])
@pytest.mark.parametrize("example", ["sync_batchnorm", "sync_genstats"])
def test_ranks_match_one_process(normrun, launch, tmp_path, example, batches):
    normrun("grad", ROOT / f"graphs/examples/{example}.json", "--of=y", "--wrt=x,scale,bias", "--output=g.json")
    x, dy = RANDOM.normal(size=(2, sum(batches), 8, 5, 5))
    parameters = dict(
        zip(["scale", "bias", "running_mean", "running_variance"], RANDOM.uniform(1, 2, (4, 8)), strict=True)
    )
    scatter(
        tmp_path,
        {name: array.astype(np.float32) for name, array in {"x": x + 30, "grad_y": dy, **parameters}.items()},
        batches,
    )
    normrun("run", "g.json", "--device=reference", "--input=whole.safetensors", "--output=want.safetensors")
    launch(len(batches), "g.json", *FILES, "--verify", "--atol=1e-4")
    got = results(tmp_path, len(batches))
    for name, want in load_file(tmp_path / "want.safetensors").items():
        shares = [own[name] for own in got]
        joined = (
            [np.concatenate(shares)]
            if name in ("y", "grad_x")
            else [sum(shares)]
            if name.startswith("grad_")
            else shares
        )
        for own in joined:
            np.testing.assert_allclose(own, want, atol=1e-4 * np.abs(want).max(), err_msg=name)


def statistics_graph(epsilon=0):
    return {
        "version": 1,
        "symbols": {"n": 1, "c": 1},
        "inputs": {"x": {"shape": ["n", "c"], "dtype": "float32"}},
        "nodes": [
            {"op": "batchnorm", "inputs": {"x": "x", "epsilon": epsilon}, "outputs": ["y", "mean", "inv"], "sync": True}
        ],
        "outputs": {name: {"dtype": "float32"} for name in ("y", "mean", "inv")},
    }


@pytest.mark.parametrize("offset", [0, 1e6])
def test_uneven_ranks_weigh_by_their_counts(normrun, launch, tmp_path, offset):
    scatter(tmp_path, {"x": np.float32([[0], [4], [4], [4]]) + np.float32(offset)}, [1, 3])
    launch(2, normrun.write("g.json", statistics_graph()), *FILES)
    for own in results(tmp_path, 2):
        assert own["mean"].item() == offset + 3
        assert own["inv"].item() ** -2 == pytest.approx(3, rel=1e-6)


def test_one_collective_each_way(normrun, tmp_path):
    forward = ROOT / "graphs/examples/sync_batchnorm.json"
    normrun("grad", forward, "--of=y", "--wrt=x,scale,bias", "--output=g.json")
    counts = [
        normrun.json("plan", graph, "--device", DEVICE, f"--ranks={ranks}")["collectives"]
        for graph, ranks in ((forward, 1), (forward, 2), ("g.json", 2))
    ]
    assert counts == [0, 1, 2]


def test_trouble_on_one_rank_stops_all(normrun, launch, tmp_path):
    scatter(tmp_path, {"x": np.ones((4, 2), np.float32)}, [2, 2])
    for rank in (0, 1):
        (tmp_path / f"g.{rank}.json").write_text(json.dumps(statistics_graph(epsilon=rank)))
    assert "different graph" in launch(2, "g.{rank}.json", *FILES, status=2)
    assert "{rank}" in launch(2, "g.0.json", "--output=one.npz", status=2)
    assert "in.2.safetensors" in launch(3, "g.0.json", *FILES, status=2)
    launch(2, "g.0.json", "--steps=1000000000", first="[ $NCCL_HOSTID = 1 ] && { sleep 2; kill -9 $$; } &", status=137)
    save_file({"x": np.ones((2, 3), np.float32)}, tmp_path / "in.1.safetensors")
    assert "different size" in launch(2, "g.0.json", *FILES, status=2)
    assert not list(tmp_path.glob("out.*"))


def test_an_application_makes_mpi_calls_of_its_own(normrun, mpirun, tmp_path):
    if ctypes.util.find_library("mpi") != "libmpi.so.40":
        pytest.skip("the application is written for Open MPI")
    graph = {
        "version": 1,
        "inputs": {"x": {"shape": [1], "dtype": "float32"}},
        "nodes": [{"op": "all_reduce", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": {"y": {"dtype": "float32"}},
    }
    application = build_program(ROOT / "tests/program/application_with_mpi.c", tmp_path, "-l:libmpi.so.40")
    assert mpirun(2, application, normrun.write("g.json", graph)).stdout == "3 6\n" * 2


def test_ranks_join_through_pmix_alone(normrun, launch, tmp_path):
    """As under srun --mpi=pmix, which sets none of mpirun's variables."""
    scatter(tmp_path, {"x": np.float32([[1], [3], [8]])}, [2, 1])
    launch(2, normrun.write("g.json", statistics_graph()), *FILES, first="unset OMPI_COMM_WORLD_SIZE;")
    assert [own["mean"].item() for own in results(tmp_path, 2)] == [4, 4]


def test_tasks_of_srun_never_take_local_statistics(normrun, graph):
    synchronized, alone = normrun.write("sync.json", statistics_graph(1e-5)), normrun.write("alone.json", graph)
    # A batch script knows of the job's tasks, but is one process.
    normrun.environment |= {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
    assert normrun.json("run", synchronized)["ranks"] == 1
    normrun.environment |= {"SLURM_STEP_NUM_TASKS": "4"}
    assert "srun --mpi=pmix" in normrun("run", synchronized, status=3).stderr
    assert "srun --mpi=pmix" in normrun("run", alone, "--output=out.{rank}.npz", status=3).stderr
    assert normrun.json("run", alone)["ranks"] == 1


def test_ranks_agree_on_running_the_reference(normrun, launch, tmp_path):
    """Only rank 0 has a value on a rounding boundary, and only rank 1 lacks an expected output."""
    nodes = [node("all_reduce", ["x"], "total"), node("mul", ["x", 0.1], "q")]
    normrun.write("g.json", graph_of({"x": [2]}, nodes, {"total": "float32", "q": "int8"}))
    for rank, x in enumerate([[25, 10], [10, 10]]):
        np.savez(tmp_path / f"in.{rank}.npz", x=np.float32(x))
    np.savez(tmp_path / "want.1.npz", q=np.int8([1, 1]))
    for first, status in (2, 0), (3, 0), (4, 1):
        np.savez(tmp_path / "want.0.npz", q=np.int8([first, 1]), total=np.float32([35, 20]))
        launch(2, "g.json", "--input=in.{rank}.npz", "--expect=want.{rank}.npz", status=status)


def test_the_command_of_the_docs_writes_a_file_for_each_rank(normrun, mpirun):
    _, _, ranks, _, *words = shlex.split(
        re.search(r"^mpirun .*", (ROOT / "docs/ranks.md").read_text(), re.MULTILINE)[0]
    )
    normrun.write("graph.json", graph_of({"x": [2]}, [node("all_reduce", ["x"], "y")], {"y": "float32"}))
    for rank in range(int(ranks)):
        save_file({"x": np.float32([rank, 1])}, normrun.folder / f"in.{rank}.safetensors")
    mpirun(ranks, PROGRAM, *words, "--device=cpu")
    assert load_file(normrun.folder / "out.3.safetensors")["y"].tolist() == [6, 4]
