"""How a GPU chooses among cuDNN's engines and among candidates, on the doubles."""

import re


def test_plans_are_timed_once_and_a_damaged_cache_is_made_anew(gpu, tmp_path):
    def run(**flags):
        job = {"model": "lenet", "image_size": 4, "batch_size": 3, "precision": "fp16"}
        log = gpu.train(job | {"num_batches": 1, "num_warmup_batches": 1} | flags, trace=1).stderr
        return set(re.findall("trace: engine (.*)", log)), "trace: timed" in log

    fastest = {"fast and unordered", "fast and unordered, fused"}
    assert run() == (fastest, True)
    assert run() == (fastest, False)
    for damage in ("", "plain 1", "plain 999", "\0\0"):
        for path in gpu.folder.glob("cache/gpu/*/*-fp16-3x*"):
            path.write_text(damage)
        assert run() == (fastest, True)
    assert run(deterministic=True) == ({"tensor core", "tensor core, fused"}, False)
    assert run(deterministic=True, precision="fp32")[0] == {"fallback", "fallback, fused"}
    assert run(precision="bf16")[0] == {"fast and unordered"}
