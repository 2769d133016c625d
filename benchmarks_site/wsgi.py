import os

from django.core.wsgi import get_wsgi_application

from benchmarks_site.operations.backups.site_lock import share_site_until_exit

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "benchmarks_site.settings")
application = get_wsgi_application()
share_site_until_exit()
