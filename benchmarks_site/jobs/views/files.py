"""Uploading a model, and what its inspection found."""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from benchmarks_site.core.errors import Refusal
from benchmarks_site.core.pagination import newest_first
from benchmarks_site.fleet.roles import Role, needs, role_of
from benchmarks_site.jobs import uploads
from benchmarks_site.jobs.forms import UploadForm
from benchmarks_site.jobs.model_files import model_file_row, model_files_for


@needs(Role.MEMBER)
def file_list(request: HttpRequest) -> HttpResponse:
    page = newest_first(model_files_for(role_of(request)), request)
    return render(request, "jobs/files.html", {"page": page})


@needs(Role.MEMBER)
def upload(request: HttpRequest) -> HttpResponse:
    form = UploadForm(initial={"name": request.GET.get("name")})
    if request.method == "POST" and (form := UploadForm(request.POST, request.FILES)).is_valid():
        given, by = form.cleaned_data, request.user.get_username()
        try:
            model_file = uploads.register_upload(
                given["name"], given["file"], private=False if given["public"] else None, by=by
            )
        except Refusal as refusal:
            form.add_error(refusal.field, refusal.message)
        else:
            uploads.start_inspection(model_file, wait_s=0)
            return redirect("sweep-file", model_file.pk)
    context = {"form": form, "limit_bytes": settings.MAX_MODEL_BYTES}
    return render(request, "jobs/upload.html", context, status=400 if form.errors else 200)


@needs(Role.MEMBER)
def file_page(request: HttpRequest, file_id: int) -> HttpResponse:
    model_file = get_object_or_404(model_files_for(role_of(request)), pk=file_id)
    context = {"file": model_file_row(model_file), "uploaded_by": model_file.uploaded_by}
    return render(request, "jobs/file.html", context)


@require_POST
@needs(Role.STAFF)
def remove(request: HttpRequest, file_id: int) -> HttpResponse:
    uploads.remove_file(get_object_or_404(model_files_for(role_of(request)), pk=file_id))
    messages.info(request, "The file is removed. Its results stay.")
    return redirect("sweep-files")
