"""Model files as the API and the pages show them."""

from datetime import datetime

import msgspec
from django.db.models import QuerySet

from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.models import (
    ModelFile,
)
from benchmarks_site.jobs.packer.client import ModelInput
from benchmarks_site.jobs.preparation import inspection_of


class ModelFileRow(msgspec.Struct):
    """`state` is pending, ready or failed. What the inspection finds is null until it is ready.

    `needs` says what a sweep of it must give, if it can't be timed as it is.
    """

    id: int
    name: str
    private: bool
    state: str
    reason: str | None
    filename: str
    size_bytes: int | None
    uploaded_at: datetime
    file_sha256: str | None = None
    parameters: int | None = None
    precision: str | None = None
    inputs: list[ModelInput] | None = None
    needs: str | None = None


def model_files_for(role: Role) -> QuerySet[ModelFile]:
    """Uploads, not the zoo's."""
    files = ModelFile.objects.filter(zoo_name="").select_related("model")
    return files if role.sees_private else files.filter(model__is_private=False)


def model_file_row(model_file: ModelFile) -> ModelFileRow:
    row = ModelFileRow(
        id=model_file.pk,
        name=str(model_file),
        private=model_file.is_private,
        state=model_file.state,
        reason=model_file.reason or None,
        filename=model_file.filename,
        size_bytes=model_file.size_bytes,
        uploaded_at=model_file.uploaded_at,
    )
    if model_file.inspection:
        found = inspection_of(model_file)
        row.file_sha256, row.parameters = found.file_sha256, found.parameters
        row.precision, row.inputs = found.precision, found.inputs
        row.needs = (found.needs and found.needs.problem) or None
    return row
