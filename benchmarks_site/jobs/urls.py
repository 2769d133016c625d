"""Routes the pages and the API of model files, sweeps, jobs and runners."""

from django.urls import path

from benchmarks_site.jobs.api import agents as agents_api
from benchmarks_site.jobs.api import files as files_api
from benchmarks_site.jobs.api import sweeps as sweeps_api
from benchmarks_site.jobs.views import files, runners, sweeps

urlpatterns = [
    path("runner.pyz", runners.download_runner, name="runner"),
    path("sweeps/", sweeps.sweep_list, name="sweep-list"),
    path("sweeps/new/", sweeps.new_sweep, name="sweep-new"),
    path("sweeps/<int:sweep_id>/", sweeps.sweep_page, name="sweep"),
    path("sweeps/<int:sweep_id>/steer/", sweeps.sweep_action, name="sweep-action"),
    path("model-files/", files.file_list, name="sweep-files"),
    path("model-files/new/", files.upload_file, name="sweep-upload"),
    path("model-files/<int:file_id>/", files.file_page, name="sweep-file"),
    path("model-files/<int:file_id>/remove/", files.remove_file, name="sweep-file-remove"),
    path("runners/", runners.runner_list, name="runner-list"),
    path("runners/new/", runners.new_runner, name="runner-new"),
    path("runners/<int:machine_id>/forget/", runners.forget_machine, name="runner-forget"),
]

api_urlpatterns = [
    path("models/", files_api.ModelFileList.as_view(), name="model-files"),
    path("models/<int:id>/", files_api.OneModelFile.as_view(), name="model-file"),
    path("files/<slug:sha256>/", files_api.DownloadStoredFile.as_view(), name="file"),
    path("inputs/", files_api.SamplesUpload.as_view(), name="inputs"),
    path("sweeps/", sweeps_api.SweepList.as_view(), name="sweeps"),
    path("sweeps/<int:id>/", sweeps_api.OneSweep.as_view(), name="sweep"),
    path("sweeps/<int:id>/cancel/", sweeps_api.CancelSweep.as_view(), name="sweep-cancel"),
    path("sweeps/<int:id>/retry/", sweeps_api.RetrySweep.as_view(), name="sweep-retry"),
    path("sweeps/<int:id>/move/", sweeps_api.MoveSweep.as_view(), name="sweep-move"),
    path("jobs/", sweeps_api.JobList.as_view(), name="jobs"),
    path("jobs/claim/", agents_api.ClaimJob.as_view(), name="claim"),
    path("jobs/<int:id>/", sweeps_api.OneJob.as_view(), name="job"),
    path("jobs/<int:id>/cancel/", sweeps_api.CancelJob.as_view(), name="job-cancel"),
    path("jobs/<int:id>/retry/", sweeps_api.RetryJob.as_view(), name="job-retry"),
    path("jobs/<int:id>/move/", sweeps_api.MoveJob.as_view(), name="job-move"),
    path("runners/", agents_api.RunnerList.as_view(), name="runners"),
    path("runners/announce/", agents_api.Announce.as_view(), name="announce"),
    path("runners/full-disk/", agents_api.ReportFullDisk.as_view(), name="full-disk"),
    path("attempts/<uuid:id>/heartbeat/", agents_api.SendHeartbeat.as_view(), name="heartbeat"),
    path("attempts/<uuid:id>/release/", agents_api.ReleaseJob.as_view(), name="release"),
]
