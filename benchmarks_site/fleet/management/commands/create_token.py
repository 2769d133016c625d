from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand, CommandError, CommandParser

from benchmarks_site.fleet.tokens import issue_token
from benchmarks_site.operations.setup import prepare_database
from runners.protocol.result import check_name


class Command(BaseCommand):
    help = "Prints a new token for a runner. It is shown only once; revoke it on the People page."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="who owns the results that it uploads; shown publicly")
        kind = parser.add_mutually_exclusive_group()
        kind.add_argument("--staff", action="store_true", help="may do everything")
        kind.add_argument(
            "--contributor", action="store_true", help="only uploads; its results wait for approval"
        )
        parser.add_argument(
            "--by", metavar="USERNAME", help="your account; the token ends when it is removed"
        )

    def handle(self, *args: Any, name: str, staff: bool, contributor: bool, **options: Any) -> None:
        try:
            check_name("The name", name)
            prepare_database()
            maker = User.objects.get(username=options["by"]) if options["by"] else None
            _, secret = issue_token(
                name.strip(), is_staff=staff, needs_approval=contributor, by=maker
            )
        except User.DoesNotExist:
            raise CommandError(f"No account has the username {options['by']!r}.") from None
        except ValueError as error:
            raise CommandError(error) from None
        self.stdout.write(secret)
