"""jupyter_kernel_test's suite, for the kernelspec named `bridge`. test_clients.py runs it."""

import unittest

import jupyter_kernel_test


class Conformance(jupyter_kernel_test.KernelTests):
    kernel_name = "bridge"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('test', file=sys.stderr)"
    completion_samples = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ["1", "def f(x):\n    return x\n\n\n"]
    incomplete_code_samples = ["print('''hello", "def f(x):\n  x * 2"]
    invalid_code_samples = ["import = 7q"]
    code_page_something = "zip?"
    code_generate_error = "raise ValueError('expected')"
    code_execute_result = [
        {"code": "1 + 2 + 3", "result": "6"},
        {"code": "[n * n for n in (1, 2)]", "result": "[1, 4]"},
    ]
    code_display_data = [{"code": "from IPython.display import HTML; display(HTML('<b>a</b>'))", "mime": "text/html"}]
    code_history_pattern = "1 + 2*"
    # IPython numbers the current session 0 in the answer to a "range", which this suite does not accept.
    supported_history_operations = ("tail", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


if __name__ == "__main__":
    unittest.main()
