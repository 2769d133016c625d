"""Defines the row that remembers a submitted form and its reply."""

from django.db import models
from django.utils import timezone


class Submission(models.Model):
    """A form that was submitted in the last few minutes. See submissions/repeats.py."""

    digest = models.CharField(max_length=64, unique=True)
    received_at = models.DateTimeField(default=timezone.now, db_index=True)
    # This is null while the first request is still being processed.
    encrypted_reply = models.BinaryField(null=True)

    def __str__(self) -> str:
        return self.digest
