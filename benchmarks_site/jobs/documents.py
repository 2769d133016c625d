"""A job as its agent gets it."""

import msgspec
from django.conf import settings

from benchmarks_site.jobs.models import Attempt, Job
from benchmarks_site.jobs.packer.messages import MODEL_FOLDER
from benchmarks_site.results.options import parse_options
from runners.job_protocol import JobDocument, JobWorkload


def workload_of(job: Job) -> JobWorkload:
    """Returns the job's prepared workload, with only the files that its runtime needs."""
    workload = msgspec.convert(job.workload.document, JobWorkload)
    # Only OpenVINO on a GPU may turn out to prefer the original to the fp16 file.
    if workload.variant and (job.runtime, workload.variant) != ("openvino", "fp16"):
        workload.model_path = None
        workload.files = [f for f in workload.files if not f.path.startswith(f"{MODEL_FOLDER}/")]
    return workload


def job_document(attempt: Attempt) -> JobDocument:
    job = attempt.job
    workload = workload_of(job)
    workload.model.name = str(job.workload.model_file)
    return JobDocument(
        schema_version=job.version,
        id=job.pk,
        attempt=str(attempt.uuid),
        lease_s=settings.LEASE_S,
        device=job.device.fingerprint,
        runtime=job.runtime,
        effort=job.sweep.effort,
        workload=workload,
        precision=job.precision or None,
        profile=job.sweep.profile,
        rate_per_s=job.sweep.rate_per_s,
        options=parse_options(job.options),
    )
