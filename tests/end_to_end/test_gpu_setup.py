"""Finding a card, a plug-in and the libraries, and what is said when one is lacking."""

import ctypes.util
import os
import re
import subprocess

import pytest

from gpu_double import BUILD, Installation, emulated_plugin, link_double
from jobs import DEADLINE_SECONDS, ROOT, TRAINERD, mpirun, only_error, refusal

ONE_STEP = {"model": "mlp", "num_batches": 1, "num_warmup_batches": 0, "batch_size": 2}


def cards_in(result):
    return sorted(re.findall(r"trace: card (\d)", result.stderr))


def test_with_no_driver_a_gpu_is_refused():
    if ctypes.util.find_library("cuda") and os.path.exists("/dev/nvidiactl"):
        pytest.skip("it takes a machine with no NVIDIA driver")
    assert re.search("NVIDIA.*driver.*--device=cpu", refusal(ONE_STEP | {"device": "gpu"}))


def test_only_the_plugin_has_nvidia_and_none_has_a_double(gpu):
    needs = subprocess.run(["ldd", TRAINERD], capture_output=True, text=True, check=True).stdout
    assert not re.search("libcu|libnccl", needs)
    plugins = list(ROOT.glob("build/libtrainerd-cuda*.so"))
    assert plugins
    for path in [TRAINERD, *plugins]:
        assert not re.search(b"gpu_double|GPU_DOUBLE|emulator::", path.read_bytes())


def test_ranks_take_the_cards_in_turn_and_sharing_is_told_by_uuid(gpu):
    result = gpu.train(ONE_STEP, mpirun(2), cards="90,90,90", CUDA_VISIBLE_DEVICES="2,1", trace=1)
    assert cards_in(result) == ["1", "2"]
    assert "AllReduce:   nccl" in result.stdout

    # As under SLURM, where each rank sees its own card as number 0.
    own_card = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    assert "nccl" in gpu.train(ONE_STEP, mpirun(2, *own_card), cards="90,90").stdout

    result = gpu.train(ONE_STEP, mpirun(3), cards="90,90", trace=1)
    assert cards_in(result) == ["0", "0", "1"]
    assert result.stderr.count("2 ranks share a GPU") == 1
    assert "AllReduce:   mpi" in result.stdout
    assert "NCCL does not allow" in gpu.refusal(ONE_STEP | {"gpu_exchange": "nccl"}, mpirun(2))


def test_the_precision_is_one_that_all_cards_have(gpu):
    assert "in fp16" in gpu.train(ONE_STEP, mpirun(2), cards="90,75").stderr
    assert "sm_75, which has no bf16" in gpu.refusal(ONE_STEP | {"precision": "bf16"}, cards="75")


@pytest.mark.parametrize(
    ("double", "words"),
    [
        ({"driver": 12040}, "CUDA 12.4.*driver 580.*scripts/setup cuda12"),
        ({"driver": 11080}, "CUDA 11.8.*driver 525"),
        ({"cards": "70"}, "sm_70.*scripts/setup cuda12"),
        ({"cards": "52"}, "sm_52.*sm_60"),
        ({"fault": "driver"}, "driver does not work.*do not match"),
        ({"cudnns_cuda": 11080}, "cuDNN that was found is for CUDA 11.*pip install"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "no GPU.*CUDA_VISIBLE_DEVICES=''"),
    ],
)
def test_what_keeps_a_gpu_from_working_is_named(gpu, double, words):
    message = gpu.refusal(ONE_STEP | {"device": "gpu"}, mpirun(2), **double)
    assert re.search(f"{words}.*--device=cpu", message)


def test_a_build_with_no_plugin_does_not_take_the_cpu_unasked(gpu, tmp_path):
    assert "no GPU plug-in" in Installation(tmp_path, plugins=()).refusal(ONE_STEP)


def test_an_old_card_gets_cuda_12_from_the_wheels_of_pytorch(gpu, tmp_path):
    if ctypes.util.find_library("cublasLt") == "libcublasLt.so.12":
        pytest.skip("it takes a machine with no CUDA 12")
    both = Installation(tmp_path, plugins=(12, 13), libraries=())
    message = both.refusal(ONE_STEP, cards="61")
    assert re.search("libcublasLt.so.12 is not in.*pip install 'nvidia-cudnn-cu12<9.11'", message)

    link_double(tmp_path / "packages/nvidia/cublas/lib", "libcublasLt.so.12")
    link_double(tmp_path / "packages/nvidia/cudnn/lib", "libcudnn.so.9")
    link_double(tmp_path / "packages/nvidia/nccl/lib", "libnccl.so.2")
    wheels = {"PYTHONPATH": tmp_path / "packages", "cards": "61"}
    assert "9.10 or earlier" in both.refusal(ONE_STEP, cudnn=91900, **wheels)
    assert "in fp32" in both.train(ONE_STEP, **wheels).stderr


def test_with_both_plugins_the_cudnn_that_is_there_decides(gpu, tmp_path):
    both = Installation(tmp_path, plugins=(12, 13))
    other = next(
        path for path in tmp_path.glob("libtrainerd*") if path.name != emulated_plugin().name
    )
    other.unlink()
    other.write_text("It must not be loaded.")
    both.train(ONE_STEP, TRAINERD_CACHE=gpu.env["TRAINERD_CACHE"])
    major = other.stem[-2:]
    assert other.name in both.refusal(ONE_STEP, cudnns_cuda=f"{major}000")


def test_a_new_card_is_checked_once_and_a_wrong_one_is_refused(gpu, tmp_path):
    fresh = {"TRAINERD_CACHE": tmp_path}
    result = gpu.train(ONE_STEP, status=1, fault="convolution", **fresh)
    assert re.search("wrong results.*conv 3x3", only_error(result.stderr))
    assert result.stdout == ""
    assert "comparing the kernels" in gpu.train(ONE_STEP, **fresh).stderr
    assert "comparing the kernels" not in gpu.train(ONE_STEP, **fresh).stderr
    assert "comparing the kernels" in gpu.train(ONE_STEP, cudnn=91001, **fresh).stderr


@pytest.mark.parametrize(("batch_size", "gib"), [(256, 6), (8192, 150)])
def test_a_batch_too_large_for_the_card_is_refused_with_the_largest_that_fits(gpu, batch_size, gib):
    flags = {"model": "resnet50_v1.5", "batch_size": batch_size, "global_batch_size": batch_size}
    flags = ONE_STEP | flags
    card = {"memory": gib << 30, "dry": 1}
    (size,) = re.findall(
        r"free on the GPU.*--batch_size=(\d+) would fit", gpu.refusal(flags, **card)
    )
    gpu.train(flags | {"batch_size": size}, **card)
    assert "would fit" in gpu.refusal(flags | {"batch_size": int(size) + 1}, **card)


# The double has three algorithms for an all-reduce, and two more for the bf16 wire.
@pytest.mark.parametrize(("wire", "algorithms"), [("fp32", 3), ("bf16", 5)])
def test_free_memory_is_read_after_nccl_has_taken_its_share(gpu, wire, algorithms):
    flags = ONE_STEP | {"wire_precision": wire}
    double = {"cards": "90,90", "nccl_buffers": 1 << 30}
    message = gpu.refusal(flags, mpirun(2), memory=(algorithms << 30) + (256 << 20), **double)
    assert "free on the GPU" in message
    gpu.train(flags, mpirun(2), memory=(algorithms + 1) << 30, **double)


# In turn, these leave no room for our own buffer, for an all-reduce, and for sends and receives.
@pytest.mark.parametrize("mib", [8, 1536, 3584])
def test_running_out_of_memory_in_nccl_is_not_blamed_on_the_link(gpu, mib):
    # Rank 0 has room, and only sees that its peer does not answer.
    script = f'[ $OMPI_COMM_WORLD_RANK = 0 ] || export GPU_DOUBLE_MEMORY={mib << 20}; exec "$@"'
    launcher = mpirun(2, "sh", "-c", script, "sh")
    flags = ONE_STEP | {"wire_precision": "bf16", "exchange_timeout_secs": 6}
    gpu.train(ONE_STEP)  # The check of a new card needs more memory than is left.
    result = gpu.train(flags, launcher, status=1, cards="90,90", nccl_buffers=1 << 30)
    message = only_error(result.stderr)
    assert re.search("rank 1.*out of GPU memory", message)
    assert "NCCL_P2P_DISABLE" not in message


def test_an_nccl_whose_aborts_can_hang_is_warned_of_once_and_only_where_it_matters(gpu):
    def warnings(flags, ranks, version):
        result = gpu.train(ONE_STEP | flags, mpirun(ranks), cards="90,90", nccl=version)
        return len(re.findall(r"warning: NCCL 2\.\d+\.\d+ .*2\.26\.2", result.stderr))

    assert warnings({}, 2, 22501) == 1
    assert warnings({}, 2, 22602) == 0
    assert warnings({"gpu_exchange": "host"}, 2, 22501) == 0
    assert warnings({"gpu_exchange": "nccl"}, 1, 22501) == 0


@pytest.mark.parametrize(
    "subject",
    [
        "has engines for vgg16",
        "has engines for resnet50_v1.5",
        "has engines for inception3",
        "has engines for patches",
        "has engines for groups and dilation",
        *(
            pytest.param(f"has engines for {model}", marks=pytest.mark.long)
            for model in (
                "resnext50_32x4d",
                "densenet121",
                "efficientnet_b0",
                "mobilenetv3_small_100",
            )
        ),
        "has engines for the small models and the op suite",
        "has engines for a few models on a T4 and an RTX 4090",
        pytest.param(
            "has engines for the whole zoo on a T4 and an RTX 4090", marks=pytest.mark.long
        ),
        "has engines for folded stems",
        "fuses vgg16's bias and ReLU in the half types",
        "fuses resnet50_v1.5's batch norms in fp16",
        "compiles the stem's moments in bf16 and restores that plan",
        pytest.param("compiles all moments of resnet50_v1.5 in bf16", marks=pytest.mark.long),
    ],
)
def test_the_real_cudnn(gpu, subject, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(BUILD / "libloading_driver.so")
    command = [BUILD / "real_cudnn", "--warn", "NoAssertions", f"cuDNN {subject}"]
    env = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    subprocess.run(command, env=env, check=True, timeout=DEADLINE_SECONDS)
