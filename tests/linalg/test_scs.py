import subprocess
import sys
import threading

import cvxpy as cp
import numpy as np
import pytest
import scs

from recsys.errors import SolverError
from recsys.linalg.scs import solve_with_scs

INTERRUPTED_SOLVE = """
import os, signal, threading
import cvxpy as cp, numpy as np
from recsys.linalg.scs import solve_with_scs

signal.signal(signal.SIGINT, signal.default_int_handler)
point = cp.Variable((20, 20))
gain = cp.sum(cp.multiply(np.random.default_rng(0).normal(size=(20, 20)), point))
problem = cp.Problem(cp.Maximize(gain), [cp.normNuc(point) <= 20, cp.abs(point) <= 1])
solve_with_scs(problem, 0.1)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    solve_with_scs(problem, 1e-30)
except KeyboardInterrupt:
    raise SystemExit(130)
"""


def test_iteration_limit_raises_solver_error_silently(capfd):
    point = cp.Variable((8, 8))
    gain = cp.sum(cp.multiply(np.random.default_rng(0).normal(size=(8, 8)), point))
    problem = cp.Problem(cp.Maximize(gain), [cp.normNuc(point) <= 7])
    with pytest.raises(SolverError, match="after 3 iterations"):
        solve_with_scs(problem, max_iterations=3)
    assert capfd.readouterr().out == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_in_solver_raises_keyboard_interrupt():
    command = [sys.executable, "-c", INTERRUPTED_SOLVE]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert (result.returncode, result.stderr) == (130, "")


def test_output_of_other_threads_is_preserved_during_solve(capsys, monkeypatch):
    solve = scs.SCS.solve

    def print_then_solve(*arguments, **keywords):
        thread = threading.Thread(target=print, args=["from another thread"])
        thread.start()
        thread.join()
        return solve(*arguments, **keywords)

    monkeypatch.setattr(scs.SCS, "solve", print_then_solve)
    point = cp.Variable()
    solve_with_scs(cp.Problem(cp.Minimize(point), [point >= 1]))
    assert capsys.readouterr().out == "from another thread\n"
