"""Contexts in other languages, after they have slept."""

import pytest
from kernel.saving.save_steps import lost_names, run_and_await_save, sleep

import harness

pytestmark = pytest.mark.conda("kernels")


@pytest.fixture(scope="module")
def server():
    config = {"languages": {"toolchains": [str(harness.conda_env("kernels"))]}, "sandboxes": {"pool": 0}}
    with harness.start_server(config=config) as running:
        yield running


def test_r_keeps_its_variables_and_names_what_it_cannot(sandbox):
    code = """
library(tools); dir.create("sub"); setwd("sub"); Sys.setenv(STAGE = "two"); options(digits = 3); set.seed(1)
rate <- 2; scaled <- function(n) n * rate; box <- new.env(); alias <- box; nothing <- NULL
fit <- lm(mpg ~ wt, mtcars); log <- file("log.txt", "w"); setClass("Cat", representation(age = "numeric"))
"""
    run_and_await_save(sandbox, code, language="r")
    sleep(sandbox)
    check = """
rate <- 5; alias$n <- 1
cat(scaled(2), box$n, is.null(nothing), coef(fit)[[2]], runif(1), toTitleCase("abc"), basename(getwd()),
    Sys.getenv("STAGE"), new("Cat", age = 3)@age, fill = TRUE)
"""
    reply = sandbox.run(check, language="r")
    assert reply.error is None, reply.error
    assert (reply.stdout, reply.execution_count) == ("10 1 TRUE -5.34 0.266 Abc sub two 3\n", 2)
    assert lost_names(reply) == ["log"]


def test_bash_keeps_its_variables_functions_and_folder(sandbox):
    code = """
mkdir 'a b'; cd 'a b'; text=$'é\\n"$x"'; list=(1 '2 3'); declare -A ages=([ann]=3); export STAGE=two; unset USER
greet() { echo "hi $1"; }; export -f greet; alias ll='echo long'; shopt -s nullglob; declare -ri fixed=4
"""
    run_and_await_save(sandbox, code, language="bash")
    sleep(sandbox)
    check = (
        """echo "$text" "${list[1]}" ${ages[ann]} $fixed "${PWD##*/}" ${USER-none} no*; bash -c 'greet $STAGE'; ll"""
    )
    reply = sandbox.run(check, language="bash")
    assert (reply.stdout, reply.stderr) == ('é\n"$x" 2 3 3 4 a b none\nhi two\nlong\n', "")
    assert (reply.execution_count, reply.notices, lost_names(reply)) == (2, [], [])


def test_bash_keeps_what_has_no_value_yet_or_is_named_like_its_own(sandbox):
    run_and_await_save(sandbox, "declare -A seen; declare -i sum; EPOCHS=10; BASH_ENV=/dev/null", language="bash")
    sleep(sandbox)
    reply = sandbox.run("seen[a]=1; seen[b]=2; sum=1+2; echo ${seen[a]} $sum $EPOCHS $BASH_ENV", language="bash")
    assert (reply.stdout, reply.stderr) == ("1 3 10 /dev/null\n", "")


def test_bash_does_not_trace_a_save(sandbox):
    run_and_await_save(sandbox, "set -x", language="bash")
    reply = sandbox.run("true", language="bash")
    assert (reply.stderr, reply.notices) == ("++ true\n", [])


def test_javascript_comes_back_empty_and_says_so(sandbox):
    sandbox.run("let total = 1", language="javascript")
    sleep(sandbox)
    reply = sandbox.run("console.log(typeof total)", language="javascript")
    assert (reply.stdout, reply.state_lost, lost_names(reply)) == ("undefined\n", True, ["*"])
    assert "javascript kernel cannot be saved" in reply.notices[0]
