"""A Jupyter kernel that cellblock knows nothing of. It answers each cell reversed; `wait` lasts until an interrupt."""

import json
import os
import sys
import time

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel


class ReversingKernel(Kernel):
    implementation = banner = "reversing"
    implementation_version = "1"
    language_info = {"name": "esrever", "version": "4.2"}
    interrupted_by = "signal"

    async def interrupt_request(self, *arguments):
        self.interrupted_by = "message"
        await super().interrupt_request(*arguments)

    def do_execute(self, code, silent, *_, **__):
        try:
            time.sleep(100 * (code == "wait"))
        except KeyboardInterrupt:
            return {"status": "abort", "execution_count": self.execution_count}
        with open(sys.argv[-1]) as connection:
            facts = [code[::-1], json.load(connection)["transport"], self.interrupted_by, os.environ["FROM_SPEC"]]
        self.send_response(self.iopub_socket, "stream", {"name": "stdout", "text": " ".join(facts)})
        return {"status": "ok", "execution_count": self.execution_count}


IPKernelApp.launch_instance(kernel_class=ReversingKernel)
