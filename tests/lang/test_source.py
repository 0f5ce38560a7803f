"""A kernel is the function that Python defined, whatever has since become of its file."""

import linecache
import subprocess
import sys

import numpy as np
import pytest

import crosswave as cw

HELPER = """
def two():
    return 1 + 1
"""
KERNEL = f"""
import crosswave as cw
{HELPER}
@cw.kernel
def fill(out):
    out[cw.global_id(0)] = 3 * two()
"""


def define(path, text):
    path.write_text(text)
    names = {}
    exec(compile(text, str(path), "exec"), names)
    return names


def result_of(kernel):
    out = np.zeros(1)
    kernel(out, ndrange=1)
    return out[0]


@pytest.mark.parametrize(
    "edited",
    [KERNEL.replace("3 *", "30 +"), KERNEL.replace("1 + 1", "10 - 1"), "\n" + KERNEL, "def (", None],
    ids=["kernel", "helper", "shifted", "broken", "moved"],
)
def test_a_file_that_changes_after_its_import(tmp_path, edited):
    path = tmp_path / "kernels.py"
    fill = define(path, KERNEL)["fill"]
    if edited is None:
        path.rename(tmp_path / "elsewhere.py")
    else:
        path.write_text(edited)
    assert result_of(fill) == 6


@pytest.mark.parametrize(
    "inside",
    ["    '''\ndef other():\n    '''", "    unused = (\nout\n)", "    unused = 1 + \\\n2", "# A remark."],
    ids=["string", "bracket", "backslash", "comment"],
)
def test_lines_at_the_margin_do_not_end_a_function(tmp_path, inside):
    text = KERNEL.replace("def fill(out):\n", f"def fill(out):\n    out[0] = 1\n{inside}\n")
    assert result_of(define(tmp_path / "margin.py", text + "later = 1\n")["fill"]) == 6


def test_a_reloaded_kernel_and_the_old_one_each_keep_their_meaning(tmp_path):
    old, new = (define(tmp_path / "kernels.py", text)["fill"] for text in (KERNEL, KERNEL.replace("3", "50")))
    assert (result_of(old), result_of(new)) == (6, 100)


def test_a_helper_whose_text_has_gone_is_an_error(tmp_path):
    path = tmp_path / "helpers.py"
    two = define(path, HELPER)["two"]
    path.write_text(HELPER.replace("+", "-"))

    @cw.kernel
    def fill(out):
        out[0] = two()

    with pytest.raises(cw.CompileError, match=r"has changed since two\(\) was defined"):
        result_of(fill)


def test_a_notebook_cell(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(KERNEL), None, KERNEL.splitlines(True), "<cell 1>"))
    names = {}
    exec(compile(KERNEL, "<cell 1>", "exec"), names)
    assert result_of(names["fill"]) == 6


def test_a_program_on_the_command_line():
    program = f"{KERNEL}\nout = cw.empty(1, device='cpu')\nfill(out, ndrange=1)\nprint(int(out[0]))"
    assert subprocess.check_output([sys.executable, "-Bc", program], text=True) == "6\n"


def test_text_that_python_has_not_kept():
    names = {}
    exec(KERNEL, names)
    with pytest.raises(cw.CompileError, match=r"source of fill\(\) is not available"):
        result_of(names["fill"])


@pytest.mark.skipif(sys.version_info < (3, 13), reason="Python keeps what is typed only from 3.13")
def test_the_interactive_prompt():
    typed = f"{KERNEL}\nout = cw.empty(1, device='cpu')\nfill(out, ndrange=1)\nint(out[0])\n"
    assert subprocess.check_output([sys.executable, "-iq"], input=typed, text=True).split() == ["6"]


def test_annotations_that_only_a_type_checker_can_read(tmp_path):
    future = "from __future__ import annotations" if sys.version_info < (3, 14) else ""
    text = future + KERNEL.replace("fill(out)", "fill(out: Tensor)").replace("two():", "two() -> Number:")
    assert result_of(define(tmp_path / "kernels.py", text)["fill"]) == 6
