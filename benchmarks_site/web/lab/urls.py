from django.urls import path

from benchmarks_site.web.lab import files, runners, sweeps

urlpatterns = [
    path("sweeps/", sweeps.sweep_list, name="sweep-list"),
    path("sweeps/new/", sweeps.new_sweep, name="sweep-new"),
    path("sweeps/<int:sweep_id>/", sweeps.sweep_page, name="sweep"),
    path("sweeps/<int:sweep_id>/steer/", sweeps.steer, name="sweep-steer"),
    path("model-files/", files.file_list, name="sweep-files"),
    path("model-files/new/", files.upload, name="sweep-upload"),
    path("model-files/<int:file_id>/", files.file_page, name="sweep-file"),
    path("model-files/<int:file_id>/remove/", files.remove, name="sweep-file-remove"),
    path("runners/", runners.runner_list, name="runner-list"),
    path("runners/new/", runners.new_runner, name="runner-new"),
    path("runners/<int:machine_id>/forget/", runners.forget, name="runner-forget"),
]
