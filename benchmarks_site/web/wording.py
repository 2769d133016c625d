"""The pages describe a result in the same words as the exports."""

from benchmarks_site.reports.wording import ORIGINS, caveats, provenance, software

__all__ = ["ORIGINS", "caveats", "provenance", "software"]
