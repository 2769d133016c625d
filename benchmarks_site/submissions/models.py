from django.db import models
from django.utils import timezone


class Submission(models.Model):
    """A form that was sent in the last few minutes. See repeats.py."""

    digest = models.CharField(max_length=64, unique=True)
    received_at = models.DateTimeField(default=timezone.now, db_index=True)
    # Null while the first request is still at work.
    encrypted_reply = models.BinaryField(null=True)

    def __str__(self) -> str:
        return self.digest
