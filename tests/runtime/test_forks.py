"""Each script runs in a process of its own, since one with a second thread never forks."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest
import torch

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="threads do the work there"
)
START = """
import json, os, threading, time, warnings
import cfl
from cfl.runtime.forks import in_forks
"""


def start(script, threads=2):
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    words = [sys.executable, "-c", START + script]
    return subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, text=True)


def result_of(script, threads=2):
    return json.loads(start(script, threads).communicate(timeout=100)[0])


def test_results_warnings_and_errors_come_back_in_order():
    script = """
def work(k):
    warnings.warn(f"note {k}")
    if k == 4:
        raise cfl.CflError("fault 4")
    return k, os.getpid()

def outcome(work):
    got = []
    with warnings.catch_warnings(record=True) as notes:
        try:
            for result in in_forks(work, (k for k in range(9)), None):
                got.append(result)
        except (cfl.CflError, OSError) as error:
            return [k for k, _ in got], len({p for _, p in got}), len(notes), str(error)[:21]

forked, died = outcome(work), outcome(lambda k: os._exit(9) if k == 1 else (k, 0))
threading.Thread(target=time.sleep, args=[99], daemon=True).start()
print(json.dumps([forked, died, outcome(work)[1]]))
"""
    assert result_of(script, threads=3) == [
        [[0, 1, 2, 3], 3, 4, "fault 4"],
        [[0], 1, 0, "A helper process died"],
        1,
    ]


def test_a_helper_dies_with_a_job_that_is_killed():
    job = start("list(in_forks(lambda k: os.write(1, b'%d\\n' % k) and time.sleep(60), [0, 1], 2))")
    assert sorted(job.stdout.readline() for _ in "ab") == ["0\n", "1\n"]
    (helper,) = psutil.Process(job.pid).children()
    job.kill()
    job.communicate(timeout=20)
    time.sleep(0.1)
    assert not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE


def test_forks_change_no_log_model_or_verdict(toy, tmp_path):
    script = f"""
os.chdir({str(tmp_path)!r})
forks, home = [], os.environ["OMP_NUM_THREADS"]
os.register_at_fork(before=lambda: forks.append(1))
for seed, files in enumerate({json.dumps([toy.train, toy.test], default=str)}):
    options = dict(mode="stochastic", shard_rows=50, seed=seed, out=f"{{home}}/log{{seed}}")
    cfl.log(cfl.LogSettings(**files, **options))
cfl.learn(cfl.LearnSettings(logs=f"{{home}}/log0", steps=3, refit=False, out=f"{{home}}/model"))
judged = cfl.evaluate(cfl.EvaluateSettings(logs=f"{{home}}/log1", policy=f"{{home}}/model"))
weights = cfl.load_policy(f"{{home}}/model").fingerprint()
print(json.dumps([len(forks) >= 6, weights, round(judged.difference.value, 9)]))
"""
    (has_forked, *alone), (did_fork, *shared) = (result_of(script, n) for n in (1, 2))
    assert (has_forked, did_fork, shared) == (False, True, alone)


def test_work_in_a_fork_makes_no_further_forks():
    script = """
def processes(_):
    return list(in_forks(lambda _: os.getpid(), range(4), 4))

print(json.dumps(len({pid for some in in_forks(processes, range(4), 4) for pid in some})))
"""
    assert result_of(script) == 2


def test_a_memory_edits_a_large_batch_in_forks_and_in_order():
    script = """
from cfl.memory.entries import Entry
from cfl.policies.remembering import MemoryStage

forks = []
os.register_at_fork(before=lambda: forks.append(1))
rows = [(f"Open file {k}", f"Ouvrir le dossier {k}", f"Ouvrir le fichier {k}") for k in range(300)]
stage = MemoryStage([Entry(k, *texts) for k, texts in enumerate(rows)])
sources, outputs, corrections = zip(*rows)
edited = stage.propose([cfl.Input(text) for text in sources], outputs)
print(json.dumps([len(forks), edited == list(corrections)]))
"""
    assert result_of(script) == [1, True]
