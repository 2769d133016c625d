"""Creates the WSGI application, and keeps backups from being restored while it runs."""

import os

from django.core.wsgi import get_wsgi_application

from benchmarks_site.operations.backups.site_lock import block_restores_until_exit

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "benchmarks_site.settings")
application = get_wsgi_application()
block_restores_until_exit()
