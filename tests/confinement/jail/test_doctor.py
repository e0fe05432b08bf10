"""`cellblock doctor` on hosts that work and hosts that do not, which a seccomp filter stands in for."""

import errno
import json
import subprocess

import pytest
import seccomp
from confinement.jail.hosts import LEAN

import harness


def doctor(operator, *flags, **options):
    home = operator.new_folder(0o755)
    (home / "config.json").write_text(json.dumps(LEAN))
    command = [operator.binary, "doctor", "--config", home / "config.json", *flags]
    # LeakSanitizer needs ptrace, which the filters here refuse.
    environment = harness.clean_environment(HOME=str(home), CELLBLOCK_URL="not a server", ASAN_OPTIONS="detect_leaks=0")
    return subprocess.run(
        command, env=environment, cwd=home, capture_output=True, text=True, timeout=150, **operator.identity, **options
    )


def steps(done):
    return {step["name"]: step for step in json.loads(done.stdout)["steps"]}


def refusing(name, number):
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.add_rule(seccomp.ERRNO(number), name)
    return rules.load


def test_it_runs_a_kernel_and_says_what_is_enforced(operator, sandbox):
    done = doctor(operator, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ipykernel" in steps(done)["kernel"]["detail"]
    for limit, level in sandbox.description.enforced.items():
        assert steps(done)[limit]["detail"].startswith(level)
        assert steps(done)[limit]["status"] == ("ok" if level == "hard" else "warning")


@pytest.mark.parametrize(
    ("call", "number", "step", "remedy"),
    [
        ("unshare", errno.EPERM, "namespace: Operation not permitted", "Remedy: "),
        ("unshare", errno.ENOSPC, "namespace: No space left", "user.max_user_namespaces"),
        ("pivot_root", errno.EPERM, "pivot to the new root", "Remedy: "),
        ("sethostname", errno.EPERM, "set the host name", "Remedy: "),
        ("fsopen", errno.ENOSYS, "mount a tmpfs", "Linux 5.14"),
        ("seccomp", errno.EINVAL, "load the seccomp filter", "CONFIG_SECCOMP_FILTER"),
    ],
)
def test_it_names_the_failed_step_and_its_remedy(operator, call, number, step, remedy):
    done = doctor(operator, preexec_fn=refusing(call, number))
    (failure,) = [line for line in done.stdout.splitlines() if line.startswith("failed")]
    assert done.returncode == 1 and step in failure and remedy in failure


def test_it_names_an_interpreter_that_cannot_serve(operator):
    done = doctor(operator, "--python", "/no/such/python")
    assert done.returncode == 1 and "/no/such/python" in done.stdout


def test_the_container_profile_lets_it_work(operator):
    profile = json.loads((harness.ROOT / "deploy/container/seccomp.json").read_text())
    rules = seccomp.SyscallFilter(seccomp.ERRNO(profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        conditions = [seccomp.Arg(arg["index"], seccomp.EQ, arg["value"]) for arg in rule.get("args", [])]
        for name in rule["names"]:
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                rules.add_rule(seccomp.ALLOW, name, *conditions)
    done = doctor(operator, preexec_fn=rules.load)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_apparmor_profile_is_written_for_any_path(tmp_path):
    def profile_for(name):
        spawner = tmp_path / name
        spawner.touch(0o755)
        command = [harness.ROOT / "deploy/apparmor/install", "--print", spawner]
        return spawner, subprocess.run(command, capture_output=True, text=True)

    spawner, done = profile_for("R&D données")
    assert f' "{spawner}" flags=(unconfined) {{\n  userns,' in done.stdout
    assert profile_for("star*")[1].returncode == 2
