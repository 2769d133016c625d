from django.urls import path

from benchmarks_site.api.lab import agents, files, fit, sweeps

urlpatterns = [
    path("models/", files.ModelFileList.as_view(), name="model-files"),
    path("models/<int:id>/", files.OneModelFile.as_view(), name="model-file"),
    path("files/<slug:sha256>/", files.Download.as_view(), name="file"),
    path("inputs/", files.SamplesUpload.as_view(), name="inputs"),
    path("fit/", fit.FitCheck.as_view(), name="fit"),
    path("sweeps/", sweeps.SweepList.as_view(), name="sweeps"),
    path("sweeps/<int:id>/", sweeps.OneSweep.as_view(), name="sweep"),
    path("sweeps/<int:id>/cancel/", sweeps.CancelSweep.as_view(), name="sweep-cancel"),
    path("sweeps/<int:id>/retry/", sweeps.RetrySweep.as_view(), name="sweep-retry"),
    path("sweeps/<int:id>/move/", sweeps.MoveSweep.as_view(), name="sweep-move"),
    path("jobs/", sweeps.JobList.as_view(), name="jobs"),
    path("jobs/claim/", agents.Claim.as_view(), name="claim"),
    path("jobs/<int:id>/", sweeps.OneJob.as_view(), name="job"),
    path("jobs/<int:id>/cancel/", sweeps.CancelJob.as_view(), name="job-cancel"),
    path("jobs/<int:id>/retry/", sweeps.RetryJob.as_view(), name="job-retry"),
    path("jobs/<int:id>/move/", sweeps.MoveJob.as_view(), name="job-move"),
    path("runners/", agents.RunnerList.as_view(), name="runners"),
    path("runners/announce/", agents.Announce.as_view(), name="announce"),
    path("runners/full-disk/", agents.ReportFullDisk.as_view(), name="full-disk"),
    path("attempts/<uuid:id>/heartbeat/", agents.Heartbeat.as_view(), name="heartbeat"),
    path("attempts/<uuid:id>/release/", agents.Release.as_view(), name="release"),
]
