"""A sweep gives each runtime the int8 file that suits it, and an older agent what it can label."""

import pytest

from tests.formats.test_variants import attention_with_outliers
from tests.support.lab import CPU, prepare

pytestmark = pytest.mark.django_db


def test_an_older_agent_gets_the_static_job_but_not_the_dynamic_one(staff, agent):
    agent.announce(CPU | {"runtimes": {"onnxruntime": "1.32.0", "openvino": "2025.1"}})
    staff.upload(attention_with_outliers().SerializeToString())
    staff.sweep("tiny", runtimes=["onnxruntime", "openvino"], precisions=["int8"])
    prepare()
    job = agent.claim()
    assert (job["runtime"], job["workload"]["variant"]) == ("openvino", "int8")
