"""Makes file permissions apply to a child process even when the tests run as root."""

import ctypes
import os
import subprocess

_PR_CAPBSET_DROP = 24
_CAP_DAC_OVERRIDE = 1


def run_without_permission_override(command):
    prctl = ctypes.CDLL(None).prctl

    def drop_capability():
        if os.geteuid() == 0 and prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0):
            raise OSError("cannot drop CAP_DAC_OVERRIDE")

    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, preexec_fn=drop_capability)
