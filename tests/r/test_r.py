"""The ready-made template r, which `scripts/test r` builds first."""

import base64

import pytest

from harness.paths import R_STATE
from harness.server import running_server

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = ["--default-template", "r", "--pool-size", 1, "--network", "none", "--memory-mb", 600]
    with running_server(tmp_path_factory.mktemp("r"), options, state_dir=R_STATE) as server:
        yield server


@pytest.fixture(scope="module")
def sandbox(server):
    with server.create_sandbox(envs={"REGION": "north"}) as sandbox:
        yield sandbox


def run(sandbox, code, **options):
    execution = sandbox.run_code(code, language="r", **options)
    assert execution.error is None, execution.error
    return execution


def printed(sandbox, code, **options):
    return "".join(run(sandbox, code, **options).logs.stdout)


def execute(server, sandbox, code, **fields):
    return server.interpreter(sandbox).post("/execute", json={"code": code, "language": "R", **fields}).events()


def test_variables_last_and_text_is_utf_8(sandbox):
    run(sandbox, "city <- 'Köln'")
    assert printed(sandbox, "cat(toupper(city), nchar(city))") == "KÖLN 4"
    assert [result.text for result in run(sandbox, "6 * 7").results] == ["[1] 42"]
    assert printed(sandbox, "system('echo from a child')") == "from a child\n"
    assert [context.id for context in sandbox.list_code_contexts() if context.language == "r"] == ["r"]


def test_an_error_has_its_calls(sandbox):
    error = sandbox.run_code("check <- function() stop('too few'); check()", language="ir").error
    assert "too few" in error.value
    assert "1. check()" in error.traceback


@pytest.mark.parametrize("code", ["plot(1:3)", "library(ggplot2); ggplot(mtcars, aes(wt, mpg)) + geom_point()"])
def test_a_plot_is_an_image_and_no_file(server, sandbox, code):
    events = execute(server, sandbox, code)
    (result,) = [event for event in events if event["type"] == "result"]
    assert base64.b64decode(result["png"]).startswith(PNG_SIGNATURE)
    assert events[-1]["files"] == []


def test_a_workbook_from_python_is_summed(sandbox):
    sandbox.run_code("import pandas; pandas.DataFrame({'k': list('aab'), 'v': [1, 2, 4]}).to_excel('sales.xlsx')")
    code = """
        sums <- readxl::read_excel('sales.xlsx') |> dplyr::group_by(k) |> dplyr::summarise(v = sum(v))
        readr::write_csv(sums, 'sums.csv')
        cat(jsonlite::toJSON(data.table::fread('sums.csv')))
    """
    assert printed(sandbox, code) == '[{"k":"a","v":3},{"k":"b","v":4}]'


def test_a_calls_variables_are_text_and_end_with_it(sandbox):
    code, text = "cat(Sys.getenv(c('REGION', 'EXTRA'), 'unset'), sep = '|')", "\"'); stop('é') #\\\n`"
    assert printed(sandbox, code, envs={"REGION": text, "EXTRA": ""}) == f"{text}|"
    assert printed(sandbox, code) == "north|unset"


@pytest.mark.parametrize("code", ["repeat {}", "Sys.sleep(600)", "system('sleep 600')"])
def test_a_timeout_keeps_the_variables(server, sandbox, code):
    run(sandbox, "kept <- 7")
    assert [event["name"] for event in execute(server, sandbox, code, timeout=0.5) if "name" in event] == [
        "CellTimeout"
    ]
    assert printed(sandbox, "cat(kept)") == "7"


def test_asking_for_input_or_an_exit_is_explained(sandbox):
    assert "no standard input" in "".join(run(sandbox, "readline('Name?')").logs.stderr)
    assert "Restart the context" in "".join(run(sandbox, "quit()").logs.stderr)


def test_a_package_with_c_code_is_installed_in_the_users_library(sandbox):
    description = "Package: twice\nVersion: 1.0\nTitle: Twice\nDescription: Doubles.\nLicense: MIT\n"
    sandbox.files.write("twice/DESCRIPTION", description)
    sandbox.files.write("twice/NAMESPACE", "useDynLib(twice)\nexport(twice)\n")
    sandbox.files.write("twice/R/twice.R", "twice <- function(n) .C('twice', as.integer(n), PACKAGE = 'twice')[[1]]\n")
    sandbox.files.write("twice/src/twice.c", "void twice(int *n) { *n *= 2; }\n")
    run(sandbox, "install.packages('twice', repos = NULL, type = 'source')")
    assert printed(sandbox, "cat(twice::twice(21), find.package('twice'))").startswith("42 /home/user/R/")


def test_the_memory_limit_is_named(sandbox):
    error = sandbox.run_code("lapply(1:200, function(i) runif(1e6))", language="r").error
    assert error.name == "MemoryError"
    assert "variables and imports are lost" in error.value
    assert printed(sandbox, "cat(exists('kept'))") == "FALSE"
