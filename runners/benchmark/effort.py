"""Defines how long each level of `--effort` measures for."""

from __future__ import annotations

from dataclasses import dataclass

from runners.worker.timing import Budget


@dataclass(frozen=True)
class Effort:
    """An effort level sets how many processes are timed, and the time budget of each."""

    name: str
    processes: int
    budget: Budget
    # The time allowed for importing and compiling, on top of the time for calls.
    startup_s: float = 900
    # How long a whole run may wait for other work on the machine to end.
    quiet_wait_s: float = 0

    @property
    def deadline_s(self) -> float:
        """Returns how long one worker may run before it is stopped."""
        return self.startup_s + self.budget.warmup_s + self.budget.max_s + self.budget.paused_s

    @property
    def profile_budget(self) -> Budget:
        """Returns a smaller budget for profiling.

        A median needs few calls, and profilers keep a record of every kernel in every call.
        """
        budget = self.budget
        return budget._replace(
            warmup_s=min(budget.warmup_s, 0.3),
            min_s=budget.min_s / 4,
            min_samples=min(budget.min_samples, 15),
            max_samples=min(budget.max_samples, 200),
        )


# Unless the time runs out, quick gathers the 64 samples that a p90 needs, and the others the 662
# that a p99 needs.
EFFORTS = {
    effort.name: effort
    for effort in (
        Effort(
            "quick",
            3,
            Budget(0.3, min_s=1, min_samples=22, max_s=6, max_samples=2000, paused_s=0.5),
            quiet_wait_s=15,
        ),
        Effort(
            "standard",
            5,
            Budget(0.5, min_s=2, min_samples=133, max_s=10, max_samples=5000, paused_s=1),
            quiet_wait_s=30,
        ),
        Effort(
            "paper",
            10,
            Budget(2, min_s=5, min_samples=100, max_s=120, max_samples=10_000, paused_s=2),
            quiet_wait_s=120,
        ),
    )
}
