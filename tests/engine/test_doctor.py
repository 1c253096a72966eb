from tests.engine.support import cinn_diff, write_config


def findings(done):
    return {line[6:].partition(":")[0]: line[:4].strip() for line in done.stdout.splitlines()}


def test_a_cpu_runner_is_fit_for_a_cpu_config(tmp_path):
    write_config(tmp_path, [{"name": "net", "builtin": "lenet", "candidate": "onednn"}])
    found = findings(cinn_diff("doctor", cwd=tmp_path))
    del found["Disk"]
    assert found == dict.fromkeys(
        ["Paddle", "GPU", "CINN", "Small model under onednn", "Planted difference"], "ok"
    )


def test_a_runner_without_a_gpu_is_unfit_for_cinn_but_still_proves_the_engine(tmp_path):
    done = cinn_diff("doctor", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    found = findings(done)
    assert (done.returncode, found["GPU"], found["Pipeline cinn"]) == (2, "FAIL", "FAIL")
    assert found["Planted difference"] == "ok"
