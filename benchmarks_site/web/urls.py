from django.contrib.auth.views import LogoutView
from django.templatetags.static import static
from django.urls import include, path
from django.views.generic import RedirectView

from benchmarks_site.web.views import (
    accounts,
    catalog,
    catalog_lists,
    chart,
    downloads,
    health,
    prices,
    results,
    review,
    sign_in,
    staff,
)

urlpatterns = [
    path("", chart.home, name="home"),
    path("hovers.json", chart.home_hovers, name="home-hovers"),
    path("", include("benchmarks_site.web.history.urls")),
    path("", include("benchmarks_site.web.imports.urls")),
    path("", include("benchmarks_site.web.lab.urls")),
    path("", include("benchmarks_site.web.layers.urls")),
    path("", include("benchmarks_site.web.plan.urls")),
    path("", include("benchmarks_site.web.snapshots.urls")),
    path("", include("benchmarks_site.web.npu.urls")),
    path("hardware/", catalog_lists.hardware_list, name="hardware-list"),
    path("hardware/<slug:slug>/", catalog.hardware_page, name="hardware"),
    path("hardware/<slug:slug>/price/", prices.add_price, name="hardware-price"),
    path("hardware/<slug:slug>/details/", prices.edit_details, name="hardware-details"),
    path("prices/<slug:price_id>/correct/", prices.correct_price, name="hardware-price-correct"),
    path("prices/<slug:price_id>/withdraw/", prices.withdraw_price, name="hardware-price-withdraw"),
    path("hardware/<slug:slug>/merge/", staff.merge, name="hardware-merge"),
    path("models/", catalog_lists.model_list, name="model-list"),
    path("models/<slug:slug>/", catalog.model_page, name="model"),
    path("results/", results.result_list, name="result-list"),
    path("results/<uuid:result_id>/", results.result_page, name="result"),
    path("results/<uuid:result_id>/retract/", staff.retract_result, name="result-retract"),
    path("review/", review.review, name="review"),
    path("review/<int:contribution_id>/", review.document, name="review-document"),
    path("sign-in/", accounts.SignIn.as_view(), name="login"),
    path("resume/", accounts.resume_form, name="resume-form"),
    path("sign-out/", LogoutView.as_view(), name="logout"),
    path("password/", accounts.ChangePassword.as_view(), name="password"),
    path("sign-in/<int:user_id>/<slug:key>/", sign_in.sign_in, name="sign-in"),
    path("healthz", health.healthz, name="healthz"),
    path("runner.pyz", downloads.runner, name="runner"),
    path("favicon.ico", RedirectView.as_view(url=static("logo.svg")), name="favicon"),
]
